"""Residual networks (He et al., 2016)."""

from __future__ import annotations

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.training.architecture import Architecture, DropRate

_WORKING_SIDE = 56
"""Strided convolutions bring larger inputs down to this before the first stage."""


class ResNet(Architecture):
    """Stages of two-convolution blocks with batch norm, then the mean over all places and a dense layer."""

    needs: ClassVar[Needs] = Needs(data=("image", "series"))
    method: str = "resnet"
    width: PositiveInt = 16
    """Channels of the first stage. Each later one doubles them and halves the sides."""
    blocks: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)] = (1, 1, 1)
    """How many in each stage."""
    dropblock: DropRate = 0.0
    """The share of each map that is dropped in training, in the last two stages. `true` is 0.1."""

    def build(self, shape: tuple[int, ...], outputs: int) -> torch.nn.Module:
        from proofmark.components.training.layers import DropBlock, Mean, Residual

        nn, (channels, *sides) = torch.nn, shape
        convolution, norm = (nn.Conv2d, nn.BatchNorm2d) if len(sides) == 2 else (nn.Conv1d, nn.BatchNorm1d)

        def unit(inputs: int, width: int, stride: int, kernel: int = 3) -> torch.nn.Sequential:
            return nn.Sequential(
                convolution(inputs, width, kernel, stride, kernel // 2, bias=False), norm(width)
            )

        layers: list[torch.nn.Module] = []
        while not layers or max(sides) > _WORKING_SIDE:
            stride = 2 if max(sides) > _WORKING_SIDE else 1
            layers += [unit(channels, self.width, stride, 1 + 2 * stride), nn.ReLU()]
            channels, sides = self.width, [-(-side // stride) for side in sides]
        for stage, count in enumerate(self.blocks):
            width = self.width * 2**stage
            for stride in [2 if stage else 1, *[1] * (count - 1)]:
                branch = nn.Sequential(unit(channels, width, stride), nn.ReLU(), unit(width, width, 1))
                if self.dropblock and stage >= len(self.blocks) - 2:
                    branch.append(DropBlock(self.dropblock))
                layers.append(Residual(branch, unit(channels, width, 2, 1) if stride > 1 else nn.Identity()))
                channels = width
        return nn.Sequential(*layers, Mean(), nn.Linear(channels, outputs))


class ResNet18(ResNet):
    """ResNet-18 as it is used on CIFAR-10. Train it on a GPU."""

    method: str = "resnet18"
    width: PositiveInt = 64
    blocks: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)] = (2, 2, 2, 2)
