"""Blurs."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.perturbations.perturbation import (
    ImagePerturbation,
    Kinds,
    Presets,
)

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene


class Blur(ImagePerturbation):
    random: ClassVar[bool] = False
    strongest: ClassVar[float] = 200


class GaussianBlur(Blur):
    """Vibration. The level is the kernel's standard deviation in pixels."""

    presets: ClassVar[Presets] = (1, 2, 3, 4, 6)
    small_presets: ClassVar[Presets] = (0.4, 0.6, 0.7, 0.8, 1)
    in_suite: ClassVar[Kinds] = ("image",)
    method: str = "gaussian_blur"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        from proofmark.components.perturbations.filters import convolve, gaussian_taps

        taps = gaussian_taps(level)
        return convolve(x, [taps.T, taps])


class DefocusBlur(Blur):
    """A lens out of focus. The level is the disk's radius in pixels."""

    presets: ClassVar[Presets] = (3, 4, 6, 8, 10)
    small_presets: ClassVar[Presets] = (0.3, 0.4, 0.5, 1, 1.5)
    method: str = "defocus_blur"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        from proofmark.components.perturbations.disks import defocus
        from proofmark.components.perturbations.filters import gaussian_taps

        # Below a radius of 1 the disk is a single pixel, and only the smoothing acts.
        smoothing = gaussian_taps(min(level + 0.1, 0.6) if level < 1 else 0.5, reach=1)
        return defocus(x, level, smoothing)


class MotionBlur(Blur):
    presets: ClassVar[Presets] = (3, 5, 9, 13, 17)
    small_presets: ClassVar[Presets] = (2, 3, 5, 7, 9)


class HorizontalMotionBlur(MotionBlur):
    """Sideways movement. The level is the streak's length in pixels."""

    in_suite: ClassVar[Kinds] = ("image",)
    method: str = "motion_blur_horizontal"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        from proofmark.components.perturbations.filters import box_taps, convolve

        return convolve(x, [box_taps(level)])


class VerticalMotionBlur(MotionBlur):
    """Movement up or down. The level is the streak's length in pixels."""

    method: str = "motion_blur_vertical"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        from proofmark.components.perturbations.filters import box_taps, convolve

        return convolve(x, [box_taps(level).T])
