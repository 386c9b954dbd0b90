"""Light, colour and compression."""

from __future__ import annotations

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


class Photometric(ImagePerturbation):
    random: ClassVar[bool] = False
    within_range: ClassVar[bool] = True
    strongest: ClassVar[float] = 1


class Contrast(Photometric):
    """Flat light. The level is 1 − c, where c scales each channel about its mean."""

    presets: ClassVar[Presets] = (0.6, 0.7, 0.8, 0.9, 0.95)
    small_presets: ClassVar[Presets] = (0.25, 0.5, 0.6, 0.7, 0.85)
    in_suite: ClassVar[Kinds] = ("image",)
    method: str = "contrast"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return x.lerp(x.mean((2, 3), keepdim=True), level)


class Brightness(Photometric):
    """Glare. The level is added to the HSV value, which runs from 0 to 1."""

    presets: ClassVar[Presets] = (0.1, 0.2, 0.3, 0.4, 0.5)
    small_presets: ClassVar[Presets] = (0.05, 0.1, 0.15, 0.2, 0.3)
    in_suite: ClassVar[Kinds] = ("image",)
    within_range: ClassVar[bool] = False
    method: str = "brightness"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        # Hue and saturation stay when all channels scale alike. The offset turns black into grey.
        colour = scene.to_unit(x).clamp(min=1e-12)
        value = colour.amax(1, keepdim=True)
        return scene.from_unit(colour.mul_((value + level).clamp_(max=1).div_(value)))


class Darkness(Photometric):
    """A failing lamp. The level is the share of the light that is lost."""

    presets: ClassVar[Presets] = (0.2, 0.4, 0.6, 0.75, 0.9)
    method: str = "darkness"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return scene.from_unit(scene.to_unit(x) * (1 - level))


class Desaturation(Photometric):
    """Faded colour. The level is the share of the way to the channels' mean."""

    presets: ClassVar[Presets] = (0.2, 0.4, 0.6, 0.8, 1)
    method: str = "desaturation"

    def obstacle(self, scene: Scene) -> str | None:
        return "It needs colour, and the images are grey." if scene.data.shape[0] == 1 else None

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return x.lerp(x.mean(1, keepdim=True), level)


class Jpeg(Photometric):
    """Compression, with the pixels that libjpeg gives. The level is 100 − quality."""

    presets: ClassVar[Presets] = (75, 82, 85, 90, 93)
    small_presets: ClassVar[Presets] = (20, 35, 42, 50, 60)
    strongest: ClassVar[float] = 99
    in_suite: ClassVar[Kinds] = ("image",)
    method: str = "jpeg"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        from proofmark.components.perturbations.jpeg import compress

        made = compress(scene.to_unit(x).cpu().contiguous().numpy(), round(100 - level))
        return scene.from_unit(torch.from_numpy(made).to(x))
