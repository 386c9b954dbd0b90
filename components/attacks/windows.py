"""Square Attack's proposals (Andriushchenko et al., 2020): redraw one window of the change."""

from bisect import bisect_left
from functools import cache
from math import sqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor

from proofmark.components.attacks.region import Region, unit
from proofmark.components.threat import ORDER, per_sample, size

_FIRST_SHARE = 0.8
_HALVED_AFTER = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)

Window = tuple[Any, ...]


class Windows:
    """A window is a square of an image, a stretch of a series, or a random set of a table's columns.

    The samples of a batch share the window's place, and each draws its own signs.
    """

    def __init__(self, shape: tuple[int, ...], generator: torch.Generator) -> None:
        self._shape, self._generator = shape, generator
        self._places = np.random.default_rng(int(self._random(1).mul(2**24)))

    def start(self, region: Region) -> Tensor:
        count, shape = len(region.centre), self._shape
        if region.norm == "linf":  # Vertical stripes.
            stripes = (shape[0], 1, shape[2]) if len(shape) == 3 else shape
            return torch.where(self._signs(count, *stripes) > 0, region.upper, region.lower)
        if len(shape) < 3 or min(shape[1:]) < 5:
            return to_surface(region, self._signs(count, *shape))
        change, side = torch.zeros_like(region.centre), min(shape[1:]) // 5
        for top, left in np.ndindex(shape[1] // side, shape[2] // side):
            tile = (..., slice(top * side, (top + 1) * side), slice(left * side, (left + 1) * side))
            change[tile] = self._patch(change[tile])
        return to_surface(region, change)

    def propose(self, region: Region, points: Tensor, query: int) -> Tensor:
        share = _FIRST_SHARE / 2 ** bisect_left(_HALVED_AFTER, query)
        return (self._corner if region.norm == "linf" else self._moved_mass)(region, points, share)

    def _corner(self, region: Region, points: Tensor, share: float) -> Tensor:
        window = self._window(share)
        old, lower, upper = points[window], region.lower[window], region.upper[window]
        if len(self._shape) == 1 and self._places.random() < 0.5:
            # A tree may give way between the ends, and a category is chosen by the largest value of its group.
            new = lower.lerp(upper, self._random(*old.shape))
        else:
            upwards = self._random(*old.shape[:2], *[1] * (old.ndim - 2)).ge_(0.5)
            # A query that changes nothing would be wasted.
            idle = size(lower.lerp(upper, upwards) - old, "linf").eq_(0)
            new = lower.lerp(upper, (upwards - per_sample(idle, old)).abs_())
        points = points.clone()
        points[window] = new
        return points

    def _moved_mass(self, region: Region, points: Tensor, share: float) -> Tensor:
        """Empty one window, and put its norm and any unspent budget into a patch in another."""
        power, change = ORDER[region.norm], points - region.centre
        filled, emptied = self._window(share, least_side=3), self._window(share, least_side=3)
        patch = unit(self._patch(change[filled]), region.norm) + unit(change[filled], region.norm)
        change[emptied] = 0
        change[filled] = 0
        free = (region.eps**power - change.abs().pow(power).flatten(1).sum(1)).relu() ** (1 / power)
        change[filled] = unit(patch, region.norm) * per_sample(free, patch)
        return to_surface(region, change)

    def _window(self, share: float, least_side: int = 1) -> Window:
        if len(self._shape) == 1:
            count = self._places.integers(1, max(2, round(share * self._shape[0])), endpoint=True)
            return ..., torch.from_numpy(self._places.permutation(self._shape[0])[:count])
        sides = self._shape[1:]
        side = max(
            least_side, round(sqrt(share * sides[0] * sides[1]) if len(sides) == 2 else share * sides[0])
        )
        starts = (int(self._places.integers(max(0, whole - side), endpoint=True)) for whole in sides)
        return ..., *(slice(start, start + side) for start in starts)

    def _patch(self, like: Tensor) -> Tensor:
        """For an image, two opposite lobes that peak in their centres. Otherwise, noise."""
        if like.ndim < 4:
            return torch.empty_like(like).normal_(generator=self._generator)
        height, width = like.shape[2:]
        lobes = _lobes(height, width) if self._places.random() < 0.5 else _lobes(width, height).T
        return lobes.to(like.device) * self._channel_signs(like)

    def _channel_signs(self, like: Tensor) -> Tensor:
        return self._signs(*like.shape[:2], *[1] * (like.ndim - 2))

    def _signs(self, *shape: int) -> Tensor:
        return torch.where(self._random(*shape) < 0.5, -1.0, 1.0)

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self._generator.device)


def to_surface(region: Region, change: Tensor) -> Tensor:
    # Frozen values must not take a share of the budget.
    return region.clip(region.centre + region.eps * unit(change * (region.upper > region.lower), region.norm))


@cache
def _lobes(height: int, width: int) -> Tensor:
    def peak(rows: int) -> Tensor:
        down, across = ((torch.arange(length) - length // 2).abs() for length in (rows, width))
        rings = torch.arange(1, max(rows, width) // 2 + 2).float().pow(-2).flip(0).cumsum(0).flip(0)
        heights = rings[torch.maximum(down[:, None], across)]
        return heights / heights.norm()

    return torch.cat([peak(height // 2), -peak(height - height // 2)])
