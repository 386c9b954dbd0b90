"""A small convolutional network."""

from __future__ import annotations

from math import prod
from typing import ClassVar

from pydantic import PositiveInt

from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.training.architecture import Architecture, DropRate

_FINAL_SIDE = 8


class ConvNet(Architecture):
    """Strided convolutions down to a side of 8 or less, then two dense layers. Every layer can be verified."""

    needs: ClassVar[Needs] = Needs(data=("image", "series"))
    method: str = "convnet"
    width: PositiveInt = 16
    """Channels of the first convolution. Later ones double it, up to four times."""
    hidden: PositiveInt = 128
    dropblock: DropRate = 0.0
    """The share of each map that is dropped in training. `true` is 0.1."""

    def build(self, shape: tuple[int, ...], outputs: int) -> torch.nn.Module:
        from proofmark.components.training.layers import DropBlock

        nn = torch.nn
        channels, *sides = shape
        convolution = nn.Conv2d if len(sides) == 2 else nn.Conv1d
        layers: list[torch.nn.Module] = []
        while not layers or max(sides) > _FINAL_SIDE:
            wider = self.width * min(4, 2 ** (len(layers) // 2))
            layers += [convolution(channels, wider, kernel_size=5, stride=2, padding=2), nn.ReLU()]
            channels, sides = wider, [(side + 1) // 2 for side in sides]
        dense = [nn.Linear(channels * prod(sides), self.hidden), nn.ReLU(), nn.Linear(self.hidden, outputs)]
        return nn.Sequential(
            *layers, *[DropBlock(self.dropblock, 3)] * (self.dropblock > 0), nn.Flatten(), *dense
        )
