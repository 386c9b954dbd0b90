"""Sensor noise."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from proofmark.components.lazy import torch
from proofmark.components.perturbations.perturbation import Perturbation


class GaussianNoise(Perturbation):
    """Electrical noise. The level is its standard deviation, in the units of `input_range`."""

    method: str = "gaussian_noise"

    def apply(self, x: torch.Tensor, level: float, randoms: Sequence[np.random.Generator]) -> torch.Tensor:
        noise = np.stack([random.standard_normal(x.shape[1:], np.float32) for random in randoms])
        return x.add(torch.from_numpy(noise), alpha=level)
