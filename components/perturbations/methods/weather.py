"""Weather between the camera and the scene."""

from __future__ import annotations

from math import log, pi
from typing import TYPE_CHECKING, ClassVar

from proofmark.components.lazy import torch
from proofmark.components.perturbations.perturbation import (
    ImagePerturbation,
    Kinds,
    Presets,
)

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene


_WAVES = 12
_FOG_WHITE = 0.85


class Fog(ImagePerturbation):
    """Patchy haze. The level is the mean optical depth: exp(−level) of the scene's light gets through."""

    presets: ClassVar[Presets] = (0.4, 0.8, 1.2, 1.6, 2.2)
    in_suite: ClassVar[Kinds] = ("image",)
    within_range: ClassVar[bool] = True
    method: str = "fog"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        waves = torch.arange(_WAVES, device=x.device)
        amplitude = (waves[:, None] ** 2 + waves**2).float().pow(-0.75).nan_to_num(posinf=0)
        down, across = (
            torch.cos(pi * waves * (torch.arange(side, device=x.device)[:, None] + 0.5) / side)
            for side in x.shape[2:]
        )
        patches = down @ (draws.normal(1, _WAVES, _WAVES) * amplitude * 0.2) @ across.T
        through = patches.add_(1).clamp_(min=0).mul_(-level / log(2)).exp2_()
        return x.new_tensor(scene.ends[0] + _FOG_WHITE * scene.span).lerp(x, through)


class Precipitation(ImagePerturbation):
    """Bright marks of one shape, whose size follows the image's."""

    presets: ClassVar[Presets] = (0.02, 0.05, 0.1, 0.18, 0.3)
    strongest: ClassVar[float] = 1
    opacity: ClassVar[float]

    def mark(self, side: int) -> list[tuple[int, int]]:
        """The (row, column) offsets that one flake or drop covers."""
        raise NotImplementedError

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        (height, width), mark = x.shape[2:], self.mark(min(x.shape[2:]))
        rows, columns = (max(offsets) for offsets in zip(*mark, strict=True))
        # Marks overlap, and at this density they cover `level` of the image on average.
        starts = draws.uniform(1, height + rows, width + columns) < 1 - (1 - level) ** (1 / len(mark))
        covered = torch.zeros((len(x), 1, height, width), dtype=torch.uint8, device=x.device)
        for row, column in mark:
            covered |= starts.view(torch.uint8)[..., row : row + height, column : column + width]
        return x.lerp(x.new_tensor(scene.ends[1]), covered.float().mul_(self.opacity))


class Snow(Precipitation):
    """Falling flakes. The level is the share of the image that they cover."""

    opacity: ClassVar[float] = 0.9
    method: str = "snow"

    def mark(self, side: int) -> list[tuple[int, int]]:
        size = max(1, round(side / 75))
        return [(row, column + row // 2) for row in range(size + 1) for column in range(size)]


class Rain(Precipitation):
    """Slanted, half-clear streaks. The level is the share of the image that they cover."""

    opacity: ClassVar[float] = 0.45
    method: str = "rain"

    def mark(self, side: int) -> list[tuple[int, int]]:
        return [(row, row // 4) for row in range(max(4, side // 12))]
