"""Mixed-integer programming."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.verification.task import Task


class Mip(Verifier):
    """One binary for each ReLU that can change sign (Tjeng 2019), solved by HiGHS."""

    method: str = "mip"
    complete: ClassVar[bool] = True
    norms: ClassVar[tuple[str, ...]] = ("linf",)

    def prove(self, task: Task) -> bool:
        from proofmark.components.verification.solvers.exact import prove_by_mip

        return prove_by_mip(task)
