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
        from proofmark.components.verification.solvers.programs import Program
        from proofmark.components.verification.solvers.relu_split import Root

        root = Root(task)
        if task.proven:
            return True
        root.reduce()
        root.tighten(0)
        root.reduce()
        program = Program(root.task.network, root.bounds, integer=True)
        refuted = [program.refutes(root.task, members) for members in root.task.cases]
        task.note(f"mip with {len(program.relus)} binaries closed {sum(refuted)} of {len(refuted)} cases")
        return all(refuted)
