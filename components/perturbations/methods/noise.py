"""Sensor noise."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.perturbations.perturbation import (
    ImagePerturbation,
    Kinds,
    Perturbation,
    Presets,
)

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene


class GaussianNoise(Perturbation):
    """Electrical noise. The level is its standard deviation, in the units of `input_range`."""

    presets: ClassVar[Presets] = (0.08, 0.12, 0.18, 0.26, 0.38)
    small_presets: ClassVar[Presets] = (0.04, 0.06, 0.08, 0.09, 0.1)
    in_suite: ClassVar[Kinds] = ("image",)
    method: str = "gaussian_noise"

    def presets_for(self, scene: Scene) -> Presets:
        """Shares of the input range or, without one, of four times the typical column's deviation."""
        unit = scene.span
        if scene.data.kind != "image" and not scene.data.input_range:
            varying = scene.changeable(self.columns, False) & (scene.spread.deviation > 0)
            unit = 4 * float(scene.spread.deviation[varying].median()) if varying.any() else 1
        return tuple(float(f"{share * unit:.4g}") for share in super().presets_for(scene))

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return draws.normal(*x.shape[1:], deviation=level).add_(x)


class PoissonNoise(ImagePerturbation):
    """Shot noise. The level is 1/c, where white is c photons."""

    presets: ClassVar[Presets] = (1 / 60, 1 / 25, 1 / 12, 1 / 5, 1 / 3)
    small_presets: ClassVar[Presets] = (1 / 500, 1 / 250, 1 / 100, 1 / 75, 1 / 50)
    in_suite: ClassVar[Kinds] = ("image",)
    method: str = "poisson_noise"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return scene.from_unit(draws.poisson(scene.to_unit(x).div(level).clamp_(0, 1e30)).mul_(level))


class SaltAndPepper(ImagePerturbation):
    """Bit errors. The level is the share of values that turn black or white."""

    presets: ClassVar[Presets] = (0.03, 0.06, 0.09, 0.17, 0.27)
    small_presets: ClassVar[Presets] = (0.01, 0.02, 0.03, 0.05, 0.07)
    strongest: ClassVar[float] = 1
    within_range: ClassVar[bool] = True
    method: str = "salt_and_pepper"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        # Up by one in the top tail of the draw and down by one in the bottom tail: quicker than masks.
        jumps = draws.uniform(*x.shape[1:]).sub_(0.5).div_(0.5 - level / 2 + 1e-9, rounding_mode="trunc")
        return scene.from_unit(jumps.add_(scene.to_unit(x)).clamp_(0, 1))
