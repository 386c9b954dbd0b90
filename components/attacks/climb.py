"""The gradient loop as attacks run it: the judge retires broken samples, and close calls get full precision."""

from typing import NamedTuple

import torch
from torch import Tensor

from proofmark.components.attacks.ascent import Loss, Reading, StepRule, Walk, ascend
from proofmark.components.attacks.passes import joined
from proofmark.components.attacks.region import Region
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Pass
from proofmark.components.threat import per_sample

STEPS_BETWEEN_LOOKS = {"cpu": 1, "cuda": 8}
"""A look at the results stalls a GPU, so between looks nothing is read back from it."""
_FEW_NEAR = 0.1


class Summit(NamedTuple):
    """Each row's best point and its loss. A row that broke on the way has an infinite loss."""

    point: Tensor
    loss: Tensor


def climb(
    search: Search,
    rows: Tensor,
    start: Tensor,
    steps: int,
    rule: StepRule,
    loss: Loss,
    goals: Tensor | None = None,
    *,
    how: Pass = "half",
    region: Region | None = None,
) -> Summit:
    """Climb `loss` from `start`, one row each."""
    watch = _Watch(search, rows, loss, search.y[rows] if goals is None else goals, steps, how)
    if region is not None and region.eps > search.region.eps:  # A warm-up outside the budget breaks nothing.
        walk = ascend(watch.read, region, start, steps, rule)
    else:
        walk = ascend(watch.read, region or search.region[rows], start, steps, rule, watch.retire)
        left = search.is_open(rows[walk.rows])
        search.offer_last(rows[walk.rows[left]], walk.best_point[left])
    highest = start.new_full((len(rows),), torch.inf).index_copy(0, walk.rows, walk.best_loss)
    return Summit(start.index_copy(0, walk.rows, walk.best_point), highest)


class _Watch:
    def __init__(
        self, search: Search, rows: Tensor, loss: Loss, goals: Tensor, steps: int, how: Pass
    ) -> None:
        self._search, self._rows, self._loss, self._goals, self._how = search, rows, loss, goals, how
        self._steps_left, self._interval = steps + 1, STEPS_BETWEEN_LOOKS[search.device.type]
        self._noise = search.surrogate.half_noise if how == "half" else 0.0
        self._split(torch.zeros_like(rows, dtype=torch.bool))

    def read(self, left: Tensor, points: Tensor, with_gradient: bool) -> Reading:
        def part(chosen: Tensor | slice, how: Pass) -> Reading:
            which = left[chosen]
            return self._search.read(
                self._rows[which], points[chosen], self._loss, self._goals[which], with_gradient, how
            )

        if not len(self._near) or not len(self._far):
            return part(slice(None), "exact" if len(self._near) else self._how)
        if len(self._near) <= _FEW_NEAR * len(left):
            # Reading these twice is cheaper than sorting the others out.
            every, near = part(slice(None), "half"), part(self._near, "exact")
            for field, better in zip(every, near, strict=True):
                if field is not None and better is not None:
                    field[self._near] = better
            return every
        both = joined([part(self._near, "exact"), part(self._far, "half")])
        order = torch.cat([self._near, self._far]).argsort()
        return Reading(*(None if field is None else field[order] for field in both))  # type: ignore[arg-type]

    def retire(self, walk: Walk, outputs: Tensor) -> Tensor | None:
        search, rows = self._search, self._rows[walk.rows]
        if search.goal.graded:
            return None
        margin, points = search.goal.margin(outputs, search.y[rows]).nan_to_num(-torch.inf), walk.point
        self._steps_left -= 1
        if self._interval > 1:
            margin, points = self._weakest_since_look(walk, margin)
            if self._steps_left % self._interval:
                return None
            del walk.memory["weakest_margin"]
        promising = margin <= self._noise * ~self._is_near
        finished = ~search.is_open(rows) if search.offer(rows, points, promising).any() else None
        if self._noise or finished is not None:
            near = margin < self._noise if self._noise else self._is_near
            self._split(near if finished is None else near[~finished])
        return finished

    def _split(self, near: Tensor) -> None:
        """From here on, samples whose margin is within half precision's noise are read at full precision."""
        self._is_near = near
        self._near, self._far = near.nonzero().squeeze(1), (~near).nonzero().squeeze(1)

    @staticmethod
    def _weakest_since_look(walk: Walk, margin: Tensor) -> tuple[Tensor, Tensor]:
        memory, points = walk.memory, walk.point
        if "weakest_margin" in memory:
            points = torch.where(
                per_sample(margin < memory["weakest_margin"], points), points, memory["weakest_point"]
            )
            margin = margin.minimum(memory["weakest_margin"])
        memory.update(weakest_margin=margin, weakest_point=points)
        return margin, points
