"""Branch and bound over neurons."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.verification.task import Task


class BetaCrown(Verifier):
    """Splits neurons until every branch is proven (Wang 2021). Best for images."""

    method: str = "beta_crown"
    starts_with: ClassVar[str | None] = "crown"
    complete: ClassVar[bool] = True

    def prove(self, task: Task) -> bool:
        from proofmark.components.verification.solvers.relu_split import NeuronSearch

        return bool(NeuronSearch(task).run(task.deadline))
