"""What an attacker may do to an input: the rules that attacks search within and that proofs cover."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from proofmark.components.settings import Norm

ORDER = {"linf": inf, "l2": 2.0, "l1": 1.0}
_FLOAT64_SLACK = 1 + 1e-9


def size(change: Tensor, norm: Norm) -> Tensor:
    """Each sample's norm."""
    axes = tuple(range(1, change.ndim))
    if norm == "l2":
        return torch.linalg.vector_norm(change, dim=axes)
    # `vector_norm` is several times slower in these norms.
    return change.abs().amax(axes) if norm == "linf" else change.abs().sum(axes)


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """One value per sample, shaped to broadcast over the batch `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


@dataclass(frozen=True)
class Domain:
    """The valid inputs. Tensors are float64 and have one sample's shape."""

    lower: float | Tensor = -inf
    upper: float | Tensor = inf
    scale: Tensor | None = None
    """A change is divided by this before its norm is taken. Zero freezes the value."""
    grid: Tensor | None = None
    """A value moves in whole multiples of this. Zero leaves it continuous."""
    one_hot: tuple[tuple[int, ...], ...] = ()
    """Groups of table features of which exactly one is set."""

    @cached_property
    def per_value(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Flat arrays of the grid, the scale, and the first member of each value's one-hot group or −1."""
        assert self.grid is not None
        grid = self.grid.double().flatten().numpy()
        groups = np.full(len(grid), -1)
        for group in self.one_hot:
            groups[list(group)] = group[0]
        return (
            grid,
            np.ones_like(grid) if self.scale is None else self.scale.double().flatten().numpy(),
            groups,
        )


@dataclass(frozen=True)
class Threat:
    """The inputs of `domain` within `eps` of a sample. Works on the CPU, and decides in float64."""

    norm: Norm
    eps: float
    domain: Domain = Domain()

    def box(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The tightest float64 box around each sample's region. For L∞ it is the region."""
        x, scale = x.double(), self.domain.scale
        reach = self.eps if scale is None else torch.where(scale > 0, self.eps * scale, 0.0)
        # A sample that round-off left just outside the range is still its own neighbour.
        lower = (x - reach).clamp(min=self.domain.lower).minimum(x)
        upper = (x + reach).clamp(max=self.domain.upper).maximum(x)
        return lower, upper

    @property
    def stuck(self) -> int:
        """How many values are free to change, but only in steps that the budget cannot pay for."""
        grid, scale = self.domain.grid, 1.0 if self.domain.scale is None else self.domain.scale
        return 0 if grid is None else int(((grid * scale > 0) & ~self.covers(self.eps, grid / scale)).sum())

    @staticmethod
    def covers(eps: float, distance: Any) -> Any:
        """Whether distances, in any kind of array, are within a budget."""
        return distance <= eps * _FLOAT64_SLACK

    def distance(self, x: Tensor, points: Tensor) -> Tensor:
        return self._size(self._change(x, points))

    def realise(self, x: Tensor, proposals: Tensor) -> Tensor:
        """Turn proposals into valid float32 inputs, never rounding out of the region."""
        centre, box = x.double(), self.box(x)
        change = proposals.double().nan_to_num().clamp_(*box).sub_(centre)
        change = change * per_sample((self.eps / self._size(change)).nan_to_num(1.0).clamp(max=1), change)
        if self.domain.grid is not None:
            change = self._snap(centre, change, box)
        points = (centre + change).float()
        rounded_outwards = (points.double() - centre).abs() > change.abs()
        if self.domain.grid is not None:
            rounded_outwards &= self.domain.grid == 0
        points = torch.where(rounded_outwards, points.nextafter(x), points)
        return points if self.domain.grid is None else points.clamp(*self._float32_range(x))

    def admits(self, x: Tensor, points: Tensor) -> Tensor:
        """Whether each point is a valid input within the budget."""
        lower, upper = self._float32_range(x)
        valid = points.isfinite() & (points >= lower) & (points <= upper)
        if self.domain.scale is not None:
            valid &= (self.domain.scale > 0) | (points == x)
        if self.domain.grid is not None:
            off_grid = (x.double() + self._change(x, points) - points).abs()
            valid &= off_grid <= 1e-6 * points.abs() + 1e-4 * self.domain.grid
        admitted = valid.flatten(1).all(1) & self.covers(self.eps, self.distance(x, points))
        for group in map(list, self.domain.one_hot):
            untouched = (points[:, group] == x[:, group]).all(1)
            admitted &= untouched | ((points[:, group] == 1).sum(1) == 1) & (
                points[:, group].abs().sum(1) == 1
            )
        return admitted

    def _float32_range(self, x: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = (torch.as_tensor(end).float() for end in (self.domain.lower, self.domain.upper))
        return x.minimum(lower), x.maximum(upper)

    def _change(self, x: Tensor, points: Tensor) -> Tensor:
        change, grid = points.double() - x.double(), self.domain.grid
        # Two 8-bit values are a whole number of steps apart, though their float32 forms are not quite.
        return change if grid is None else torch.where(grid > 0, (change / grid).round() * grid, change)

    def _size(self, change: Tensor) -> Tensor:
        scale = self.domain.scale
        return size(change if scale is None else torch.where(scale > 0, change / scale, 0.0), self.norm)

    def _snap(self, x: Tensor, change: Tensor, box: tuple[Tensor, Tensor]) -> Tensor:
        from proofmark.components.snapping import snap

        centre, rows, lower, upper = (each.flatten(1).contiguous().numpy() for each in (x, change, *box))
        snap(centre, rows, lower, upper, *self.domain.per_value, ORDER[self.norm], float(self.eps))
        return torch.from_numpy(rows).view(change.shape)
