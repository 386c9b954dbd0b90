"""Optimised CROWN bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.verification.task import Task


class AlphaCrown(Verifier):
    """CROWN with the slope of every relaxation optimised (Xu 2021)."""

    method: str = "alpha_crown"
    starts_with: ClassVar[str | None] = "crown"

    def prove(self, task: Task) -> bool:
        from proofmark.components.verification.solvers.relu_split import prove_unsplit

        return prove_unsplit(task)
