"""Star-set enumeration."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.verification.task import Task


class Star(Verifier):
    """Enumerates the linear pieces of a small ReLU network (Tran 2019, Bak 2020)."""

    method: str = "star"
    complete: ClassVar[bool] = True
    norms: ClassVar[tuple[str, ...]] = ("linf",)

    def prove(self, task: Task) -> bool:
        from proofmark.components.verification.solvers.exact import prove_by_stars

        return prove_by_stars(task)
