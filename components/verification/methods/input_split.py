"""Branch and bound over the inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.verification.task import Task


class InputSplit(Verifier):
    """Halves the input box until every part is proven. Best for few inputs."""

    method: str = "input_split"
    starts_with: ClassVar[str | None] = "crown"
    complete: ClassVar[bool] = True

    def compiles(self, varying: int) -> bool:
        return True

    def prove(self, task: Task) -> bool:
        from proofmark.components.verification.solvers.input_split import InputSearch

        return bool(InputSearch(task).run(task.deadline))
