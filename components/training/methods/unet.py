"""A small U-Net."""

from __future__ import annotations

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.training.architecture import Architecture


class UNet(Architecture):
    """A class for every pixel (Ronneberger et al., 2015). Every layer can be verified."""

    needs: ClassVar[Needs] = Needs(data=("image",), problems=("segmentation",))
    method: str = "unet"
    width: PositiveInt = 8
    """Channels at full size. Each halving doubles them."""
    depth: Annotated[int, Field(ge=0, le=6)] = 3
    """How often the image is halved."""

    def build(self, shape: tuple[int, ...], outputs: int) -> torch.nn.Module:
        from proofmark.components.training.unet import unet

        return unet(shape, outputs, self.width, self.depth)
