"""A camera or a part that is not where it should be."""

from __future__ import annotations

from math import cos, radians, sin, tan
from typing import TYPE_CHECKING, ClassVar

from proofmark.components.lazy import torch
from proofmark.components.perturbations.perturbation import (
    ImagePerturbation,
    Kinds,
    Presets,
)
from proofmark.components.settings import Number

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene


class Geometric(ImagePerturbation):
    """An affine map. Given equal draws, masks and boxes move as the image does."""

    random: ClassVar[bool] = False

    fill: Number | None = None
    """What shows where the image has moved away. The low end of the input range unless given."""

    def sources(self, level: float, draws: Draws, height: int, width: int) -> Tensor:
        """(1 or N, 2, 3): where each output pixel (x, y, 1) is read from, in pixels from the centre."""
        raise NotImplementedError

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        from proofmark.components.perturbations.warping import warp

        fill = scene.ends[0] if self.fill is None else self.fill
        moved = warp(x - fill if fill else x, self.sources(level, draws, *x.shape[2:]))
        return moved.add_(fill) if fill else moved

    def move_masks(self, masks: Tensor, level: float, draws: Draws) -> Tensor:
        """(N, height, width) labels. What moves in from outside is 0."""
        from proofmark.components.perturbations.moving import move_masks

        return move_masks(masks, self.sources(level, draws, *masks.shape[1:]))

    def move_boxes(self, boxes: Tensor, level: float, draws: Draws, height: int, width: int) -> Tensor:
        """(N, boxes, 4) as x1, y1, x2, y2: the hull of each box's moved corners, cut to the image."""
        from proofmark.components.perturbations.moving import cut, hulls

        return cut(hulls(boxes, self.sources(level, draws, height, width), height, width), height, width)


class Directed(Geometric):
    reverse: bool = False
    """Move the other way."""

    def signed(self, level: float) -> float:
        return -level if self.reverse else level


def _matrix(first: list[float], second: list[float]) -> Tensor:
    return torch.tensor([[first, second]], dtype=torch.float32)


class Rotation(Directed):
    """A turn about the centre, anticlockwise. The level is in degrees."""

    presets: ClassVar[Presets] = (5, 10, 15, 30, 45)
    strongest: ClassVar[float] = 360
    in_suite: ClassVar[Kinds] = ("image",)
    method: str = "rotation"

    def sources(self, level: float, draws: Draws, height: int, width: int) -> Tensor:
        angle = radians(self.signed(level))
        return _matrix([cos(angle), -sin(angle), 0], [sin(angle), cos(angle), 0])


class Shear(Directed):
    """A slant of the verticals. The level is in degrees."""

    presets: ClassVar[Presets] = (5, 10, 15, 22, 30)
    strongest: ClassVar[float] = 89
    method: str = "shear"

    def sources(self, level: float, draws: Draws, height: int, width: int) -> Tensor:
        return _matrix([1, tan(radians(self.signed(level))), 0], [0, 1, 0])


class Translation(Geometric):
    """A shift. The level is its length in pixels."""

    presets: ClassVar[Presets] = (7, 14, 28, 42, 56)
    small_presets: ClassVar[Presets] = (1, 2, 4, 6, 8)
    method: str = "translation"

    angle: Number = 0
    """The direction in degrees: 0 is to the right and 90 is up."""

    def sources(self, level: float, draws: Draws, height: int, width: int) -> Tensor:
        angle = radians(self.angle)
        return _matrix([1, 0, -level * cos(angle)], [0, 1, level * sin(angle)])


class Zoom(Directed):
    """A closer camera, or with `reverse` a farther one. The level is the magnification less 1."""

    presets: ClassVar[Presets] = (0.1, 0.2, 0.3, 0.5, 0.8)
    method: str = "zoom"

    def sources(self, level: float, draws: Draws, height: int, width: int) -> Tensor:
        scale = (1 + level) ** -self.signed(1)
        return _matrix([scale, 0, 0], [0, scale, 0])


class Crop(Geometric):
    """A window at a random place, enlarged to the full size. The level is the share cut from each side's length."""

    presets: ClassVar[Presets] = (0.1, 0.2, 0.3, 0.4, 0.5)
    strongest: ClassVar[float] = 0.99
    random: ClassVar[bool] = True
    method: str = "crop"

    def sources(self, level: float, draws: Draws, height: int, width: int) -> Tensor:
        offsets = (draws.uniform(2, 1).cpu() - 0.5) * level * torch.tensor([[width - 1], [height - 1]])
        return torch.cat([(torch.eye(2) * (1 - level)).expand(len(offsets), 2, 2), offsets], 2)


class Flip(Geometric):
    presets: ClassVar[Presets] = (0.2, 0.4, 0.6, 0.8, 1)
    strongest: ClassVar[float] = 1
    random: ClassVar[bool] = True
    within_range: ClassVar[bool] = True
    axis: ClassVar[int]

    def sources(self, level: float, draws: Draws, height: int, width: int) -> Tensor:
        flipped = draws.uniform().cpu() < level
        matrix = torch.eye(2, 3).repeat(len(flipped), 1, 1)
        matrix[flipped, 3 - self.axis] *= -1
        return matrix

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        flipped, kept = x.flip(self.axis), (draws.uniform() >= level).nonzero()[:, 0]
        return flipped.index_copy_(0, kept, x.index_select(0, kept))


class HorizontalFlip(Flip):
    """Left and right change places. The level is the share of images."""

    axis: ClassVar[int] = 3
    method: str = "flip_horizontal"


class VerticalFlip(Flip):
    """Top and bottom change places. The level is the share of images."""

    axis: ClassVar[int] = 2
    method: str = "flip_vertical"
