"""The network that training starts from, with its scaling inside."""

from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.data.dataset import Dataset
from proofmark.components.problems.inference import output_shape
from proofmark.components.training.architecture import Architecture

_SCALING_SAMPLES, _SCALING_VALUES = 1000, 2**25


class Rescale(nn.Module):
    shift: Tensor
    factor: Tensor

    def __init__(self, shift: Tensor, factor: Tensor) -> None:
        super().__init__()
        self.register_buffer("shift", shift)
        self.register_buffer("factor", factor)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor + self.shift


def fresh_network(architecture: Architecture, data: Dataset, seed: int) -> nn.Module:
    """Takes inputs in the data's own units. A regressor also answers in them."""
    count = min(_SCALING_SAMPLES, max(8, _SCALING_VALUES // prod(data.shape)))
    sample = data.batch(np.arange(0, len(data), max(1, len(data) // count)))
    mean, deviation = _moments(sample.x)
    regression = sample.y.is_floating_point()
    outputs = output_shape(data)[0]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        layers = [Rescale(-mean / deviation, 1 / deviation), architecture.build(data.shape, outputs)]
    return nn.Sequential(*layers, *([Rescale(*_moments(sample.y))] if regression else []))


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation of each channel."""
    deviation, mean = torch.std_mean(values, [0, *range(2, values.ndim)], correction=0, keepdim=True)
    return mean, torch.where(deviation > 0, deviation, 1.0)
