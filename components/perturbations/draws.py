"""Random numbers that do not depend on how samples are batched."""

from math import prod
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
        return self._shaped(kernels.uniform(self._keys(), prod(shape)), shape)

    def normal(self, *shape: int, deviation: float = 1.0) -> Tensor:
        return self._shaped(kernels.normal(self._keys(), prod(shape), float(deviation)), shape)

    def sign(self, *shape: int) -> Tensor:
        return self.uniform(*shape).sub_(0.5).sign_()

    def integer(self, below: int, *shape: int) -> Tensor:
        return (self.uniform(*shape).double() * below).long()

    def choose(self, count: int, total: int) -> Tensor:
        """A mask of exactly `count` of `total` places. A larger count keeps the places of a smaller one."""
        return self._shaped(kernels.choose(kernels.uniform(self._keys(), min(count, total)), total), (total,))

    def poisson(self, rate: Tensor) -> Tensor:
        rates = rate.reshape(len(rate), -1).cpu().float().contiguous().numpy()
        return self._shaped(kernels.poisson(self._keys(), rates), rate.shape[1:])

    def _keys(self) -> np.ndarray:
        self._state = _scramble(self._state)
        return self._state.view(np.uint32).reshape(-1, 2)

    def _shaped(self, values: np.ndarray, shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(values).reshape(len(values), *shape).to(self._device)


def _scramble(state: np.ndarray) -> np.ndarray:
    """One step of SplitMix64."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
