"""The default method."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.verification.task import Task


class Auto(Verifier):
    """Attacks, then escalates from cheap bounds to the complete method that suits the network."""

    method: str = "auto"
    starts_with: ClassVar[str | None] = "crown"
    complete: ClassVar[bool] = True

    def compiles(self, varying: int) -> bool:
        from proofmark.components.verification.solvers.escalation import FEW_INPUTS

        return varying <= FEW_INPUTS

    def prove(self, task: Task) -> bool:
        from proofmark.components.verification.solvers.escalation import escalate

        return escalate(task)
