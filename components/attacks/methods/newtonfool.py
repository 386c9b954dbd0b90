"""NewtonFool."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from proofmark.components.attacks.attack import MinimalAttack
from proofmark.components.settings import Norm, Number

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.attacks.search import Search

_OVERSHOOT = 1e-3
"""In probability. With two classes, Newton's steps would otherwise end just short of the boundary."""
_HASTE = 10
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
        from proofmark.components.attacks.boundary import walk_to_boundary

        walk_to_boundary(search, self.steps, self.refine, partial(self.step, search))

    def step(self, search: Search, rows: Tensor, points: Tensor, late: bool = False) -> Tensor:
        from proofmark.components.attacks.region import unit
        from proofmark.components.threat import per_sample, size

        # The probability's gradient is P(1 - P) times that of the log-odds, which does not underflow.
        _, odds, gradient = search.read(rows, points, search.goal.attack_loss, search.y[rows])
        assert gradient is not None
        probability, region = (-odds.double()).sigmoid(), search.region[rows]
        slope = probability * odds.double().sigmoid() * size(gradient, "l2")
        floor = 1 / (2 if search.ledger.targeted else search.clean.shape[1])
        newton = ((probability - floor).relu() + _OVERSHOOT) / slope
        longest = self.eta * (_HASTE if late else 1) * size(region.centre, "l2")
        length = newton.float().fmin(longest.where(longest > 0, self.eta))
        return region.clip(points + per_sample(length, points) * unit(gradient, "l2"))
