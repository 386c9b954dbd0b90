"""Runs one method on one task, and turns what happens into a verdict."""

import torch

from proofmark.components.verification.deadline import OutOfTime
from proofmark.components.verification.solvers.attack import attack, probe
from proofmark.components.verification.task import Falsified, Outcome, Task
from proofmark.components.verification.verifier import Verifier

CONFLICT = "conflict: the method claimed a proof, but a replayed counterexample overrules it"


@torch.no_grad()
def decide(verifier: Verifier, task: Task) -> Outcome:
    """Only a method's plain `True` is a proof, and only if a quick search cannot contradict it."""
    cases, claimed = task.cases, False
    try:
        claimed = verifier.prove(task) is True
        if claimed:
            task.cases = cases
        if not task.probed:
            probe(task)
        if not claimed and not task.proven:
            attack(task, effort=2)
    except Falsified as found:
        task.note(CONFLICT if claimed else "a counterexample replayed on the model")
        return Outcome("sat", found.witness)
    except OutOfTime:
        task.note("the time limit passed")
        return Outcome("timeout")
    return Outcome("unsat" if claimed else "timeout" if task.deadline.passed else "unknown")
