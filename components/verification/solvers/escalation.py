"""The order in which `auto` tries things. It reads only the sizes of the network and the region."""

import torch

from proofmark.components.verification.bounds.crown import enclosing, refine
from proofmark.components.verification.bounds.intervals import interval_bounds
from proofmark.components.verification.solvers.attack import attack, probe
from proofmark.components.verification.solvers.input_split import InputSearch
from proofmark.components.verification.solvers.relu_split import NeuronSearch
from proofmark.components.verification.task import Task

FEW_INPUTS = 24
"""With more inputs than this, halving each of them even once is out of reach."""
_VERY_FEW_INPUTS = 10
_SLOW_BOUNDS = 2**16
"""On a larger network, CROWN may leave no time for the attack that follows it."""


def escalate(task: Task) -> bool:
    probe(task)
    varying = len(task.region.free)
    if varying <= (FEW_INPUTS if task.region.ball is None else _VERY_FEW_INPUTS):
        task.note(f"only {varying} inputs vary, so the input box is split first")
        return _take_turns(task, 2.0 if varying <= _VERY_FEW_INPUTS else 0.1, 0.3)
    task.note(f"{varying} inputs vary, so bounds come first and then neurons are split")
    if _quick_bound(task):
        return True
    if not task.attacked or task.network.size > _SLOW_BOUNDS:
        attack(task, effort=0)
    return bool(NeuronSearch(task).run(task.deadline))


def _quick_bound(task: Task) -> bool:
    """One backward pass over interval bounds, which is enough for a shallow network."""
    network, bounds = task.network, interval_bounds(task.network, task.region)
    ones = torch.ones_like(bounds.lower[-1])
    refine(
        network, task.region, bounds, enclosing(network, bounds), ones.bool(), ones, task.deadline.share(0.1)
    )
    return task.refute(bounds.lower[-1], "crown on intervals")


def _take_turns(task: Task, input_seconds: float, neuron_seconds: float) -> bool:
    """Split inputs and neurons by turns, each twice as long as before."""
    inputs, neurons, factor = InputSearch(task), NeuronSearch(task), 1
    while (proven := inputs.run(task.deadline.within(factor * input_seconds))) is None:
        task.deadline.check()
        if (proven := neurons.run(task.deadline.within(factor * neuron_seconds))) is not None:
            return proven or bool(inputs.run(task.deadline))
        factor *= 2
    return proven
