"""Dead parts of an image sensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.perturbations.perturbation import (
    SHARES,
    ImagePerturbation,
    Kinds,
    Presets,
)
from proofmark.components.settings import Number

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene


class Lost(ImagePerturbation):
    presets: ClassVar[Presets] = SHARES
    strongest: ClassVar[float] = 1

    fill: Number | None = None
    """What a lost pixel reads. The low end of the input range unless given."""

    def places(self, height: int, width: int) -> tuple[int, int]:
        """The grid of parts that can fail."""
        raise NotImplementedError

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        rows, columns = self.places(*x.shape[2:])
        lost = draws.choose(round(level * rows * columns), rows * columns).view(-1, 1, rows, columns)
        return x.masked_fill(lost, scene.ends[0] if self.fill is None else self.fill)


class LostPixels(Lost):
    """Dead pixels. The level is their share."""

    in_suite: ClassVar[Kinds] = ("image",)
    method: str = "lost_pixels"

    def places(self, height: int, width: int) -> tuple[int, int]:
        return height, width


class LostLines(Lost):
    """Dead rows. The level is their share."""

    small_presets: ClassVar[Presets] = (0.04, 0.07, 0.1, 0.15, 0.2)
    method: str = "lost_lines"

    def places(self, height: int, width: int) -> tuple[int, int]:
        return height, 1


class LostColumns(Lost):
    """Dead columns. The level is their share."""

    small_presets: ClassVar[Presets] = LostLines.small_presets
    method: str = "lost_columns"

    def places(self, height: int, width: int) -> tuple[int, int]:
        return 1, width
