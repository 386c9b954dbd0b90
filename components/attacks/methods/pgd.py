"""FGSM, BIM and PGD: one loop of fixed steps, from the sample or from a random point."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveInt

from proofmark.components.attacks.attack import Attack
from proofmark.components.settings import Number

if TYPE_CHECKING:
    from proofmark.components.attacks.search import Search

StepShare = Annotated[Number, Field(gt=0)]


def _walk(search: Search, steps: int, step_size: float, *, random_start: bool, **spread: float) -> None:
    from proofmark.components.attacks.ascent import fixed_steps
    from proofmark.components.attacks.climb import climb

    for loss in search.losses:
        if len(rows := search.open_rows):
            region = search.region[rows]
            start = region.random_point(search.generator) if random_start else region.centre
            climb(search, rows, start, steps, fixed_steps(step_size * region.eps, **spread), loss)


class Fgsm(Attack):
    """One step of the whole budget along the gradient (Goodfellow et al., 2015). Quick and weak."""

    method: str = "fgsm"

    def run(self, search: Search) -> None:
        _walk(search, 1, 1.0, random_start=False, share=0.0)


class Bim(Attack):
    """Repeated gradient steps from the sample (Kurakin et al., 2017)."""

    method: str = "bim"
    steps: PositiveInt = 10
    step_size: StepShare = 0.25
    """As a share of the budget."""

    def run(self, search: Search) -> None:
        _walk(search, self.steps, self.step_size, random_start=False)


class Pgd(Attack):
    """Repeated gradient steps from a random point (Madry et al., 2018)."""

    method: str = "pgd"
    steps: PositiveInt = 40
    step_size: StepShare | None = None
    """As a share of the budget. The default is 0.25, or 2.5 / steps if that is more."""
    restarts: PositiveInt = 1

    def run(self, search: Search) -> None:
        for _ in range(self.restarts):
            _walk(search, self.steps, self.step_size or max(0.25, 2.5 / self.steps), random_start=True)
