"""The one gradient loop, shared by the attacks and the trainers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from math import cos, pi
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from proofmark.components.attacks.region import L1_SHARE, Region
from proofmark.components.threat import per_sample


class Reading(NamedTuple):
    outputs: Tensor
    loss: Tensor
    gradient: Tensor | None


Loss = Callable[[Tensor, Tensor], Tensor]
"""Per-sample loss from the outputs and each sample's goal."""


def read(
    network: Callable[[Tensor], Tensor], points: Tensor, loss: Loss, goals: Tensor, with_gradient: bool
) -> Reading:
    """One pass through the network. Only the input's gradient is computed, never the weights'.

    A loss with several columns gives a gradient for each, along the second axis.
    """
    with torch.set_grad_enabled(with_gradient):
        points = points.detach().requires_grad_(with_gradient)
        outputs = network(points)
        values = loss(outputs, goals)
        gradient = None
        if with_gradient and values.ndim == 1:
            gradient = _gradient(values, points)
        elif with_gradient:
            gradient = torch.stack([_gradient(column, points, again=True) for column in values.unbind(1)], 1)
    return Reading(outputs.detach(), values.detach(), gradient)


def _gradient(values: Tensor, points: Tensor, again: bool = False) -> Tensor:
    # A detached step leaves no path to the input: that is a gradient of zero, not an error.
    total = values.sum().requires_grad_()
    return torch.autograd.grad(total, points, retain_graph=again, materialize_grads=True)[0]


@dataclass
class PerSample:
    """State whose every field has a row per sample, so that finished samples can leave the batch."""

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(
            self, **{entry.name: _select(getattr(self, entry.name), rows) for entry in fields(self)}
        )


def _select(value: Any, rows: Tensor) -> Any:
    if isinstance(value, dict):
        return {name: part[rows] for name, part in value.items()}
    return value if callable(value) else value[rows]


@dataclass
class Walk(PerSample):
    rows: Tensor
    """Which of the starting samples are still walking."""
    region: Region
    point: Tensor
    loss: Tensor
    gradient: Tensor
    best_point: Tensor
    best_loss: Tensor
    memory: dict[str, Tensor] = field(default_factory=dict)
    """Whatever the step rule carries from one step to the next."""

    def smoothed(self, slope: Tensor, weight: float) -> Tensor:
        """The running mean of the slopes, in which this one has `weight`."""
        self.memory["slope"] = self.memory.get("slope", slope).lerp(slope, weight)
        return self.memory["slope"]


Objective = Callable[[Tensor, Tensor, bool], Reading]
"""Reads the model for these rows at these points, with the gradient if asked."""
StepRule = Callable[[Walk, int], Tensor]
"""Gives the next points, inside the region, from the walk and the step's number."""
Retire = Callable[[Walk, Tensor], Tensor | None]
"""From the walk and the model's outputs: which samples are finished, or None if none is."""


def fixed_steps(length: float, share: float = L1_SHARE) -> StepRule:
    def step(walk: Walk, _: int) -> Tensor:
        direction = walk.region.direction(walk.gradient, walk.point, share)
        return walk.region.project(torch.add(walk.point, direction, alpha=length, out=direction))

    return step


def falling(step: int, steps: int) -> float:
    """From 1 to nearly 0, along a cosine."""
    return (1 + cos(pi * step / steps)) / 2


def ascend(
    objective: Objective,
    region: Region,
    start: Tensor,
    steps: int,
    rule: StepRule,
    retire: Retire | None = None,
) -> Walk:
    """Climb the objective for `steps` steps. Returns the samples that were not retired."""
    lowest = start.new_full((len(start),), -torch.inf)
    walk = Walk(torch.arange(len(start), device=start.device), region, start, lowest, start, start, lowest)
    for step in range(steps + 1):
        outputs, loss, gradient = objective(walk.rows, walk.point, step < steps)
        walk.loss = loss.nan_to_num(torch.inf, torch.inf)  # No answer is worse than NaN.
        if gradient is not None:
            walk.gradient = gradient
        better = walk.loss > walk.best_loss
        walk.best_loss = torch.where(better, walk.loss, walk.best_loss)
        walk.best_point = torch.where(per_sample(better, start), walk.point, walk.best_point)
        if retire is not None and (finished := retire(walk, outputs)) is not None:
            walk = walk[~finished]
        if step == steps or not len(walk.rows):
            break
        walk.point = rule(walk, step)
    return walk
