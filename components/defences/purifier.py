"""A denoising autoencoder in front of a model that stays as it is."""

from math import sqrt
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

_TABLE_WIDENING = 8


def signal_share(step: int) -> float:
    """ā: how much of the input's variance a diffusion of 1,000 linear steps has left after `step` of them."""
    return float(np.prod(1 - np.linspace(1e-4, 0.02, 1000)[:step]))


def diffusion_deviation(step: int, span: float) -> float:
    """The same noise, when it is only added to inputs whose range has this span."""
    return span / 2 * sqrt(1 / signal_share(step) - 1)


class Purifier(nn.Module):
    """Adds a correction, which is zero at first. It neither clips nor rounds, so it hides no gradient."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...], mean: Tensor, deviation: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", torch.where(deviation > 0, deviation, 1.0))
        self.first, self.inner, self.last = (_convolutions if len(shape) > 1 else _dense)(shape, width)
        for weight in self.last.parameters():
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        features = self.first((x - self.mean) / self.deviation).relu()
        return x + self.deviation * self.last((features + self.inner(features)).relu())


def _convolutions(shape: tuple[int, ...], width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
    conv, transposed = (nn.Conv2d, nn.ConvTranspose2d) if len(shape) == 3 else (nn.Conv1d, nn.ConvTranspose1d)
    restored = tuple(1 - side % 2 for side in shape[1:])
    inner = [conv(width, 2 * width, 3, 2, 1), nn.ReLU(), conv(2 * width, 2 * width, 3, 1, 1), nn.ReLU()]
    widened = transposed(2 * width, width, 3, 2, 1, restored)  # type: ignore[arg-type]
    return conv(shape[0], width, 3, 1, 1), nn.Sequential(*inner, widened), conv(width, shape[0], 3, 1, 1)


def _dense(shape: tuple[int, ...], width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
    width *= _TABLE_WIDENING
    inner = nn.Sequential(nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, width))
    return nn.Linear(shape[0], width), inner, nn.Linear(width, shape[0])


class Purified(nn.Module):
    def __init__(self, purifier: Purifier, model: nn.Module) -> None:
        super().__init__()
        self.purifier, self.model = purifier, model
        for weight in model.parameters():  # A TorchScript module has no `requires_grad_`.
            weight.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.eval()  # Its batch norm keeps the statistics that it has.
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.purifier(x))
