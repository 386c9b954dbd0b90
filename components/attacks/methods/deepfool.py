"""DeepFool."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveInt

from proofmark.components.attacks.attack import MinimalAttack
from proofmark.components.settings import Level

if TYPE_CHECKING:
    from torch import Tensor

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
        from proofmark.components.attacks.boundary import move_to_plane, nearest_plane, walk_to_boundary

        def step(rows: Tensor, points: Tensor, late: bool) -> Tensor:
            region = search.region[rows]
            outputs = search.surrogate.outputs(search.inputs(points), "exact")
            gain, gradient = nearest_plane(search, rows, points, search.duels(rows, self.rivals), outputs)
            # Clipping a free step shortens it, which finds nearer points, but can stall at the range's edge.
            free = region if late or region.norm == "l1" else region.unbounded()
            move = move_to_plane(free, points, gradient, gain.abs().nan_to_num() + _NUDGE)
            return region.clip(points + (1 + self.overshoot) * move)

        walk_to_boundary(search, self.steps, self.refine, step)
