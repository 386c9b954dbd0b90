"""Random numbers that do not depend on how samples are batched."""

from math import prod, sqrt
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from proofmark.components.perturbations import kernels


class Draws:
    """Each call gives new values with a row per sample, fixed by seed, stream, repeat and the sample's position.

    They are made on the CPU and then moved, so that a seed means the same on any device.
    """

    def __init__(
        self, seed: int, stream: str, repeat: int, position: np.ndarray, device: torch.device | str = "cpu"
    ) -> None:
        start = np.random.SeedSequence([seed, crc32(stream.encode()), repeat]).generate_state(1, np.uint64)
        self._state = _scramble(np.asarray(position).astype(np.uint64) + start)
        self._device = device

    def uniform(self, *shape: int) -> Tensor:
        """Strictly between 0 and 1."""
        return self._between(0.0, 1.0, shape).to(self._device)

    def normal(self, *shape: int, deviation: float = 1.0) -> Tensor:
        return self._between(-1.0, 1.0, shape).to(self._device).erfinv_().mul_(sqrt(2) * deviation)

    def sign(self, *shape: int) -> Tensor:
        return self._between(-1.0, 1.0, shape).to(self._device).sign_()

    def integer(self, below: int, *shape: int) -> Tensor:
        return (self.uniform(*shape).double() * below).long()

    def choose(self, count: int, total: int) -> Tensor:
        """A mask of exactly `count` of `total` places. A larger count keeps the places of a smaller one."""
        shares = self._between(0.0, 1.0, (min(count, total),)).numpy()
        return torch.from_numpy(kernels.choose(shares, total)).to(self._device)

    def poisson(self, rate: Tensor) -> Tensor:
        rate = rate.cpu().contiguous()
        share = self._between(0.0, 1.0, rate.shape[1:])
        # Beyond 80, exp gives denormal numbers, which are slow. Such rates do not use it.
        none, normal = rate.clamp(max=80).neg_().exp_(), share.mul(2).sub_(1).erfinv_().mul_(sqrt(2))
        counts = kernels.poisson(*(each.numpy().ravel() for each in (rate, none, share, normal)))
        return torch.from_numpy(counts).view(rate.shape).to(self._device)

    def _between(self, low: float, high: float, shape: tuple[int, ...]) -> Tensor:
        self._state = _scramble(self._state)
        values = kernels.uniform(self._state.view(np.uint32).reshape(-1, 2), prod(shape), low, high)
        return torch.from_numpy(values).view(len(values), *shape)


def _scramble(state: np.ndarray) -> np.ndarray:
    """One step of SplitMix64."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
