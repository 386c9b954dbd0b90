"""The inputs that a bound covers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Ball:
    """The points centre + reach·d, for every d of norm at most one."""

    norm: Literal["l2", "l1"]
    centre: Tensor
    reach: Tensor


@dataclass(frozen=True)
class Region:
    """A box, or its overlap with a ball. Tensors are (1, inputs), or (regions, 1, inputs) for a batch."""

    lower: Tensor
    upper: Tensor
    ball: Ball | None = None

    @cached_property
    def centre(self) -> Tensor:
        return (self.lower + self.upper) / 2

    @cached_property
    def radius(self) -> Tensor:
        return (self.upper - self.lower) / 2

    @cached_property
    def free(self) -> Tensor:
        """The inputs that vary."""
        return (self.upper > self.lower).reshape(-1, self.lower.shape[-1]).any(0).nonzero()[:, 0]

    @cached_property
    def single(self) -> Region:
        return self.changed(Tensor.float)

    def changed(self, change: Callable[[Tensor], Tensor]) -> Region:
        ball = self.ball and replace(
            self.ball, centre=change(self.ball.centre), reach=change(self.ball.reach)
        )
        return Region(change(self.lower), change(self.upper), ball)

    def minimum(self, a: Tensor) -> Tensor:
        """A lower bound on a·x for each row of `a`; exact on a box."""
        on_box = dot(a, self.centre) - dot(a.abs(), self.radius)
        if self.ball is None:
            return on_box
        pull = a * self.ball.reach
        if self.ball.norm == "l1":
            return on_box.maximum(dot(a, self.ball.centre) - pull.abs().amax(-1))
        step, price = self._on_sphere(pull)
        # Weak duality: this holds at any price on leaving the ball.
        dual = (pull * step).sum(-1) + price[..., 0] / 2 * (step.square().sum(-1) - 1)
        return on_box.maximum(dot(a, self.ball.centre) + dual)

    def minimiser(self, a: Tensor) -> Tensor:
        """Where, or for a ball about where, each row of `a` is least."""
        if self.ball is None:
            return torch.addcmul(self.centre, a.sign(), self.radius, value=-1)
        pull = a * self.ball.reach
        if self.ball.norm == "l2":
            return self.ball.centre + self.ball.reach * self._on_sphere(pull)[0]
        strongest = pull.abs() == pull.abs().amax(-1, keepdim=True)
        return self.project(self.ball.centre - self.ball.reach * pull.sign() * strongest)

    def project(self, x: Tensor) -> Tensor:
        """A point of the region near each row of `x`."""
        x = x.clamp(self.lower, self.upper)
        if self.ball is None:
            return x
        change = x - self.ball.centre
        return self.ball.centre + change / self.excess(x).clamp(min=1)

    def excess(self, x: Tensor) -> Tensor:
        """Each point's distance from the ball's centre, in radii."""
        assert self.ball is not None
        steps = (x - self.ball.centre) / self._unit
        return torch.linalg.vector_norm(steps, 2 if self.ball.norm == "l2" else 1, -1, keepdim=True)

    @cached_property
    def _unit(self) -> Tensor:
        assert self.ball is not None
        return torch.where(self.ball.reach > 0, self.ball.reach, 1.0)

    def _on_sphere(self, pull: Tensor) -> tuple[Tensor, Tensor]:
        """The d within the box that minimises pull·d + price·‖d‖²/2, at a price that makes ‖d‖ about one."""
        assert self.ball is not None
        least, most = ((end - self.ball.centre) / self._unit for end in (self.lower, self.upper))
        pull = pull.detach()
        price = pull.norm(dim=-1, keepdim=True).clamp(min=1e-30)
        for _ in range(2):
            wish = -pull / price
            step = wish.clamp(least, most)
            moving = (wish * (wish == step)).square().sum(-1, keepdim=True)
            room = (1 - step.square().sum(-1, keepdim=True) + moving).clamp(min=1e-6)
            price = price * (moving / room).sqrt().clamp(min=1e-3)
        return (-pull / price).clamp(least, most), price


def dot(a: Any, vector: Tensor) -> Tensor:
    """Each row of `a` times the vector, which is shared by the rows or has a row for each."""
    if vector.ndim == 1 or vector.shape[-2] > 1:
        return a @ vector if vector.ndim == 1 else torch.linalg.vecdot(a, vector)
    return a @ vector[0] if vector.ndim == 2 else (a @ vector.mT)[..., 0]
