"""DeepFool."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveInt

from proofmark.components.attacks.attack import MinimalAttack
from proofmark.components.settings import Level

if TYPE_CHECKING:
    from proofmark.components.attacks.search import Search

_NUDGE = 1e-4
"""Added to the gap, so that a sample on the boundary still crosses it."""


class DeepFool(MinimalAttack):
    """Steps onto the nearest linearised class boundary until the class changes (Moosavi-Dezfooli et al., 2016)."""

    method: str = "deepfool"
    steps: PositiveInt = 50
    rivals: PositiveInt = 9
    """How many wrong classes to consider."""
    overshoot: Level = 0.02
    refine: NonNegativeInt = 10
    """Bisections between the sample and the example. 0 gives the published method."""

    def run(self, search: Search) -> None:
        from proofmark.components.attacks.boundary import draw_in, is_late, move_to_plane, nearest_plane

        started = rows = search.open_rows
        points, outputs = search.region.centre[rows], search.clean[rows]
        for step in range(self.steps):
            region = search.region[rows]
            if not search.scores_tell:
                outputs = search.surrogate.outputs(search.inputs(points), "exact")
            gain, gradient = nearest_plane(search, rows, points, search.duels(rows, self.rivals), outputs)
            # Clipping a free step shortens it, which finds nearer points, but can stall at the range's edge.
            free = region if is_late(step, self.steps) or region.norm == "l1" else region.unbounded()
            move = move_to_plane(free, points, gradient, gain.abs().nan_to_num() + _NUDGE)
            points = region.clip(points + (1 + self.overshoot) * move)
            outputs = search.scores(rows, points)
            left = ~search.offer(rows, points, ~search.goal.correct(outputs, search.y[rows]))
            rows, points, outputs = rows[left], points[left], outputs[left]
            if not len(rows):
                break
        draw_in(search, started, self.refine)
