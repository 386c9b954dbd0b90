"""Networks for tables and series."""

from __future__ import annotations

from itertools import pairwise
from math import prod
from typing import Annotated, ClassVar

from pydantic import PositiveInt

from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.settings import OneOrMany
from proofmark.components.training.architecture import Architecture

_FINAL_STEPS = 32


class Mlp(Architecture):
    """Dense layers with ReLU over all of a sample's values. Every layer can be verified."""

    method: str = "mlp"
    hidden: Annotated[tuple[PositiveInt, ...], OneOrMany] = (128, 128)
    """The width of each hidden layer. With none, the model is linear."""

    def build(self, shape: tuple[int, ...], outputs: int) -> torch.nn.Module:
        nn, widths = torch.nn, [prod(shape), *self.hidden]
        hidden = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(widths[-1], outputs))


class Conv1d(Architecture):
    """Convolutions along time that halve a series down to 32 steps, then two dense layers. It can be verified."""

    needs: ClassVar[Needs] = Needs(data=("series",))
    method: str = "conv1d"
    width: PositiveInt = 32
    hidden: PositiveInt = 128

    def build(self, shape: tuple[int, ...], outputs: int) -> torch.nn.Module:
        nn, (channels, steps) = torch.nn, shape
        layers = [nn.Conv1d(channels, self.width, 5, padding=2), nn.ReLU()]
        while len(layers) == 2 or steps > _FINAL_STEPS:
            layers += [nn.Conv1d(self.width, self.width, 5, stride=2, padding=2), nn.ReLU()]
            steps = (steps + 1) // 2
        dense = [nn.Linear(self.width * steps, self.hidden), nn.ReLU(), nn.Linear(self.hidden, outputs)]
        return nn.Sequential(*layers, nn.Flatten(), *dense)
