"""The geometry of a search: where it starts, which way it steps, and how it gets back inside."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from proofmark.components.settings import Norm
from proofmark.components.threat import per_sample, size

L1_SHARE = 0.01
"""The share of the values that one L1 step moves."""
_BISECTIONS = 10
_WIDE, _FAR = 1e15, 1e30


def unit(vectors: Tensor, norm: Norm) -> Tensor:
    """Each sample scaled to norm 1, whatever its magnitude. Zero stays zero."""
    tiny = torch.finfo(vectors.dtype).tiny
    vectors = vectors / per_sample(size(vectors, "linf").clamp(min=tiny), vectors)
    return vectors if norm == "linf" else vectors / per_sample(size(vectors, norm).clamp(min=tiny), vectors)


def sparse_signs(gradient: Tensor, share: Tensor) -> Tensor:
    """Equal steps, of L1 norm 1 together, on each sample's steepest `share` of values."""
    slope = gradient.abs().flatten(1)
    counts = (share * slope.shape[1]).long().clamp(1, slope.shape[1]).expand(len(slope))
    where = slope.topk(int(counts.max())).indices
    chosen = torch.arange(where.shape[1], device=slope.device) < counts[:, None]
    mask = torch.zeros_like(slope).scatter_(1, where, chosen.to(slope.dtype))
    return unit(gradient.sign() * mask.view(gradient.shape), "l1")


@dataclass(frozen=True)
class Region:
    """For each sample of a batch: the ball around `centre`, cut to the box from `lower` to `upper`.

    For L∞ the box already lies inside the ball.
    """

    norm: Norm
    eps: float
    centre: Tensor
    lower: Tensor
    upper: Tensor

    @classmethod
    def around(cls, x: Tensor, norm: Norm, eps: float, lower: float, upper: float) -> Region:
        return cls(norm, eps, x, (x - eps).clamp(min=lower), (x + eps).clamp(max=upper))

    def __getitem__(self, rows: Tensor) -> Region:
        return replace(self, centre=self.centre[rows], lower=self.lower[rows], upper=self.upper[rows])

    def contiguous(self) -> Region:
        """For searches that slice, flatten or call the user's runtime more than they call the surrogate."""
        return Region(
            self.norm, self.eps, *(part.contiguous() for part in (self.centre, self.lower, self.upper))
        )

    def unbounded(self) -> Region:
        return replace(self, lower=self.centre - _WIDE, upper=self.centre + _WIDE)

    def clip(self, points: Tensor) -> Tensor:
        return points.clamp(self.lower, self.upper)

    def room(self, points: Tensor, heading: Tensor) -> Tensor:
        """How far each value can go in the direction of its sign in `heading`."""
        return (self.clip(points.add(heading.sign(), alpha=_FAR)) - points).abs_()

    def random_point(self, generator: torch.Generator, *, on_surface: bool = False) -> Tensor:
        noise = self.centre.new_empty(self.centre.shape)  # Drawn in one order, whatever the memory layout.
        if self.norm == "linf":
            noise.uniform_(-1, 1, generator=generator)
        elif self.norm == "l1" and on_surface:  # Near a corner, where the best points lie too.
            return self.project(self.centre + (self.upper - self.lower) * noise.normal_(generator=generator))
        else:
            noise = unit(noise.normal_(generator=generator), self.norm)
            if not on_surface:
                noise *= per_sample(noise.new_empty(len(noise)).uniform_(generator=generator), noise)
        return self.clip(self.centre + self.eps * (unit(noise, self.norm) if on_surface else noise))

    def direction(self, gradient: Tensor, points: Tensor, share: float = L1_SHARE) -> Tensor:
        """The steepest step of norm 1. An L1 step spreads over `share` of the values that can still move."""
        if self.norm == "linf":
            return gradient.sign()
        if self.norm == "l2":
            return unit(gradient, "l2")
        return sparse_signs(gradient * self.room(points, gradient).sign(), gradient.new_tensor(share))

    def project(self, points: Tensor) -> Tensor:
        if self.norm == "linf":
            return self.clip(points)
        change = points - self.centre
        if self.norm == "l2":
            shrink = (self.eps / size(change, "l2")).nan_to_num(1.0).clamp(max=1)
            return self.clip(self.centre + change * per_sample(shrink, change))
        kept = _soft_threshold(change.abs().flatten(1), self.room(self.centre, change).flatten(1), self.eps)
        return self.centre + change.sign() * kept.view(change.shape)


def _soft_threshold(wanted: Tensor, room: Tensor, budget: float) -> Tensor:
    """`wanted` lowered by the least common amount that brings its sum, capped by `room`, within `budget`."""

    def kept(threshold: Tensor) -> Tensor:
        return (wanted - threshold).relu_().clamp_(max=room)

    low, width = torch.zeros_like(wanted[:, :1]), wanted.amax(1, keepdim=True)
    for _ in range(_BISECTIONS):
        width = width / 2
        low = low + width * (kept(low + width).sum(1, keepdim=True) > budget)
    # Across the last bracket the sum is as good as linear, and blending its ends spends the budget exactly.
    less, more = kept(low + width), kept(low)
    least, most = less.sum(1, keepdim=True), more.sum(1, keepdim=True)
    return less.lerp_(more, ((budget - least) / (most - least)).nan_to_num(0.0).clamp(0, 1))
