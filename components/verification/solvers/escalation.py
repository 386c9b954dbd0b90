"""The order in which `auto` tries things. It reads only the sizes of the network and the region."""

from proofmark.components.verification.bounds.crown import crown_bounds
from proofmark.components.verification.solvers.attack import attack, probe
from proofmark.components.verification.solvers.input_split import split_inputs
from proofmark.components.verification.task import Task

FEW_INPUTS = 24


def escalate(task: Task) -> bool:
    probe(task)
    if len(task.region.free) <= FEW_INPUTS:
        task.note(f"only {len(task.region.free)} inputs vary, so the input box is split")
        return split_inputs(task)
    attack(task, effort=0)
    return task.refute(crown_bounds(task.network, task.region, task.deadline).lower[-1], "crown")
