"""Auto-PGD."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import PositiveInt

from proofmark.components.attacks.attack import Attack
from proofmark.components.settings import AnyCase

if TYPE_CHECKING:
    from proofmark.components.attacks.ascent import Loss
    from proofmark.components.attacks.search import Search


class Apgd(Attack):
    """PGD with momentum and no step size to choose (Croce and Hein, 2020)."""

    method: str = "apgd"
    loss: Annotated[Literal["ce", "dlr", "targeted"], AnyCase] = "ce"
    """Cross-entropy, the difference of logits ratio, or that ratio against each of `rivals` classes in turn."""
    steps: PositiveInt = 100
    restarts: PositiveInt = 1
    rivals: PositiveInt = 9

    def run(self, search: Search) -> None:
        for _ in range(self.restarts):
            if self.loss == "ce" or search.goal.graded:
                self._untargeted(search, search.losses)
            elif self.loss == "dlr" and not search.ledger.targeted:
                self._dlr(search)
            else:
                self._duels(search)

    def _untargeted(self, search: Search, losses: tuple[Loss, ...]) -> None:
        from proofmark.components.attacks.adaptive_steps import run_apgd

        for loss in losses:
            if len(rows := search.open_rows):
                run_apgd(search, rows, self.steps, loss, search.y[rows])

    def _dlr(self, search: Search) -> None:
        from proofmark.components.attacks.losses import dlr

        enough = _has_classes(search, 3)
        self._untargeted(search, (dlr if enough else lambda logits, y: -search.goal.margin(logits, y),))

    def _duels(self, search: Search) -> None:
        from proofmark.components.attacks.adaptive_steps import run_apgd
        from proofmark.components.attacks.losses import gain, targeted_dlr

        loss = targeted_dlr if _has_classes(search, 4) else gain
        for rows, duels in search.each_rival(self.rivals):
            run_apgd(search, rows, self.steps, loss, duels)


def _has_classes(search: Search, needed: int) -> bool:
    if search.clean.shape[1] < needed:
        search.notes.add(f"APGD's ratio loss needs {needed} classes, so the plain margin took its place.")
    return search.clean.shape[1] >= needed
