"""Faults and economies in the model itself. Each acts on one weight tensor at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.perturbations.perturbation import (
    SHARES,
    Presets,
    WeightPerturbation,
)

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene


class WeightNoise(WeightPerturbation):
    """Gaussian noise. The level is its standard deviation, as a share of the tensor's RMS."""

    presets: ClassVar[Presets] = SHARES
    method: str = "weight_noise"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return x + draws.normal(*x.shape[1:], deviation=level) * x.square().mean().sqrt()


class Pruning(WeightPerturbation):
    """The smallest weights become 0. The level is their share of each tensor."""

    presets: ClassVar[Presets] = (0.1, 0.3, 0.5, 0.7, 0.9)
    strongest: ClassVar[float] = 1
    random: ClassVar[bool] = False
    method: str = "pruning"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        smallest = x.abs().flatten().argsort(stable=True)[: round(level * x.numel())]
        return x.flatten().index_fill(0, smallest, 0).view(x.shape)


class Quantisation(WeightPerturbation):
    """Rounding. The level is the step, as a share of the tensor's largest weight: 1/127 is 8 bits, 1/7 is 4."""

    presets: ClassVar[Presets] = (1 / 127, 1 / 31, 1 / 15, 1 / 7, 1 / 3)
    strongest: ClassVar[float] = 1
    random: ClassVar[bool] = False
    method: str = "quantisation"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        step = (x.abs().max() * level).clamp(min=1e-30)
        return (x / step).round() * step
