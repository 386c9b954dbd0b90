"""NewtonFool."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from proofmark.components.attacks.attack import MinimalAttack
from proofmark.components.settings import Norm, Number

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.attacks.ascent import Walk
    from proofmark.components.attacks.search import Search

_OVERSHOOT = 1e-3
"""In probability. With two classes, Newton's steps would otherwise end just short of the boundary."""
_HASTE = 100
"""How much longer the late steps may be, so that a far sample still gets a distance."""


class NewtonFool(MinimalAttack):
    """Newton's method on the probability of the right class (Jang et al., 2017). It always steps in L2."""

    method: str = "newtonfool"
    norm: Norm = "l2"
    """The norm in which distances are measured."""
    steps: PositiveInt = 100
    eta: Annotated[Number, Field(gt=0)] = 0.01
    """The longest step, as a share of the sample's own L2 norm."""
    refine: NonNegativeInt = 10
    """Bisections between the sample and the example. 0 gives the published method."""

    def run(self, search: Search) -> None:
        from proofmark.components.attacks.boundary import draw_in
        from proofmark.components.attacks.climb import climb

        rows = search.open_rows
        floor = 1 / (2 if search.ledger.targeted else search.clean.shape[1])
        rule = partial(self.step, floor)
        climb(search, rows, search.region.centre[rows], self.steps, rule, search.goal.attack_loss)
        draw_in(search, rows, self.refine)

    def step(self, floor: float, walk: Walk, number: int) -> Tensor:
        """Towards where the probability falls to `floor`."""
        from proofmark.components.attacks.boundary import is_late
        from proofmark.components.attacks.region import unit
        from proofmark.components.threat import per_sample, size

        region, gradient, late = walk.region, walk.gradient, is_late(number, self.steps)
        if late:  # What pushes against the range's edge would use up the step.
            gradient = gradient * region.room(walk.point, gradient).sign_()
        # The probability's gradient is P(1 - P) times that of the log-odds, which does not underflow.
        odds = walk.loss.double()
        probability = (-odds).sigmoid()
        slope = probability * odds.sigmoid() * size(gradient, "l2")
        newton = ((probability - floor).relu() + _OVERSHOOT) / slope
        longest = self.eta * (_HASTE if late else 1) * size(region.centre, "l2")
        length = newton.float().fmin(longest.where(longest > 0, self.eta))
        return region.clip(walk.point.addcmul(per_sample(length, gradient), unit(gradient, "l2")))
