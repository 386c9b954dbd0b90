"""What an attacker may do to an input: the rules that attacks search within and that proofs cover."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import Any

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
        centre = x.double()
        change = proposals.double().nan_to_num().clamp(*self.box(x)) - centre
        change = change * per_sample((self.eps / self._size(change)).nan_to_num(1.0).clamp(max=1), change)
        if self.domain.grid is not None:
            change = self._snap(x, change)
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

    def _snap(self, x: Tensor, change: Tensor) -> Tensor:
        """Round towards the sample, then take further steps and switch categories while the budget lasts."""
        grid = self.domain.grid
        assert grid is not None
        lower, upper = (end.flatten(1) - x.flatten(1) for end in self.box(x))
        shape, x, change, grid = x.shape, x.flatten(1).double(), change.flatten(1), grid.flatten()
        steps = torch.where(grid > 0, change / grid, 0.0) * _FLOAT64_SLACK
        inner = torch.where(grid > 0, steps.trunc() * grid, change)
        outer, urge = inner + steps.sign() * grid, steps.frac().abs()
        choice = torch.arange(x.shape[1]).repeat(len(x), 1)  # Which value's urge decides each value.
        for group in map(list, self.domain.one_hot):
            pull, winner = change[:, group].max(1, keepdim=True)
            inner[:, group], outer[:, group] = (
                0.0,
                torch.zeros_like(x[:, group]).scatter(1, winner, 1.0) - x[:, group],
            )
            fits = ((outer >= lower) & (outer <= upper))[:, group].all(1, keepdim=True)
            urge[:, group], choice[:, group] = 0.0, group[0]
            urge[:, group[:1]] = fits * (pull - change[:, group].amin(1, keepdim=True)) / 2
        urge *= (outer >= lower - 1e-4 * grid) & (outer <= upper + 1e-4 * grid)
        taken = self._affordable(inner, outer, urge, choice)
        return torch.where(taken.gather(1, choice), outer, inner).view(shape)

    def _affordable(self, inner: Tensor, outer: Tensor, urge: Tensor, choice: Tensor) -> Tensor:
        """Where the values share a budget, it goes to the strongest urges. Otherwise this is plain rounding."""
        if self.norm == "linf" or self.eps == inf:
            return urge > 0.5
        power, scale = ORDER[self.norm], 1.0 if self.domain.scale is None else self.domain.scale.flatten()
        spent, wanted = ((change / scale).nan_to_num(0.0).abs() ** power for change in (inner, outer))
        price = torch.zeros_like(spent).scatter_add_(1, choice, wanted - spent)
        spare = self.eps**power * (1 + 1e-12) - spent.sum(1, keepdim=True)
        keen = (urge > 1e-3) & (price <= spare)
        order = urge.argsort(dim=1, descending=True, stable=True)
        paid = price.where(keen, 0.0).gather(1, order).cumsum(1) <= spare
        return keen & torch.zeros_like(keen).scatter_(1, order, paid)
