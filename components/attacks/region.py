"""The geometry of a search: where it starts, which way it steps, and how it gets back inside."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from proofmark.components.settings import Norm
from proofmark.components.threat import per_sample, size

L1_SHARE = 0.01
"""The share of the values that one L1 step moves."""
_BISECTIONS = 24


def unit(vectors: Tensor, norm: Norm) -> Tensor:
    """Each sample scaled to norm 1, whatever its magnitude. Zero stays zero."""
    tiny = torch.finfo(vectors.dtype).tiny
    vectors = vectors / per_sample(size(vectors, "linf").clamp(min=tiny), vectors)
    return vectors / per_sample(size(vectors, norm).clamp(min=tiny), vectors)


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

    def clip(self, points: Tensor) -> Tensor:
        return points.clamp(self.lower, self.upper)

    def room(self, points: Tensor, heading: Tensor) -> Tensor:
        """How far each value can go in the direction of its sign in `heading`."""
        return torch.where(heading > 0, self.upper - points, points - self.lower).clamp(min=0)

    def random_point(self, generator: torch.Generator, *, on_surface: bool = False) -> Tensor:
        noise = torch.empty_like(self.centre)
        if self.norm == "linf":
            noise.uniform_(-1, 1, generator=generator)
        else:
            noise = unit(noise.normal_(generator=generator), self.norm)
            if not on_surface:
                noise *= per_sample(noise.new_empty(len(noise)).uniform_(generator=generator), noise)
        return self.clip(self.centre + self.eps * (unit(noise, self.norm) if on_surface else noise))

    def direction(self, gradient: Tensor, points: Tensor, share: float | Tensor = L1_SHARE) -> Tensor:
        """The steepest step of norm 1. An L1 step spreads over `share` of the values that can still move."""
        if self.norm == "linf":
            return gradient.sign()
        if self.norm == "l2":
            return unit(gradient, "l2")
        slope = (gradient.abs() * (self.room(points, gradient) > 0)).flatten(1)
        counts = (torch.as_tensor(share, device=slope.device) * slope.shape[1]).ceil().long()
        counts = counts.clamp(1, slope.shape[1]).expand(len(slope))
        steepest, where = slope.topk(int(counts.max()))
        chosen = (torch.arange(where.shape[1], device=slope.device) < counts[:, None]) & (steepest > 0)
        mask = torch.zeros_like(slope).scatter_(1, where, chosen.to(slope.dtype))
        return unit(gradient.sign() * mask.view(gradient.shape), "l1")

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
    fits = wanted.minimum(room).sum(1, keepdim=True) <= budget
    low, high = torch.zeros_like(wanted[:, :1]), wanted.amax(1, keepdim=True) * ~fits
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        over = (wanted - middle).relu_().clamp_(max=room).sum(1, keepdim=True) > budget
        low, high = torch.where(over, middle, low), torch.where(over, high, middle)
    return (wanted - high).relu_().clamp_(max=room)
