"""The two methods that rest on a solver: mixed-integer programming, and exact star sets (Tran 2019, Bak 2020).

A star is the set of inputs on which the first ReLUs have given phases, with its affine image. It is held as
those phases in one linear program. The later ReLUs stay relaxed there, which makes it a relaxed star too.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from proofmark.components.errors import Unsupported
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.solvers.attack import attack
from proofmark.components.verification.solvers.programs import MOST_WEIGHTS, Program
from proofmark.components.verification.solvers.relu_split import Root
from proofmark.components.verification.task import Task


def exact_stars(program: Program, deadline: Deadline, harmless: Callable[[], bool]) -> Iterator[np.ndarray]:
    """Set the program to each exact star in turn, except those within a relaxed star that is harmless."""
    waiting = [(np.zeros(len(program.relus), np.int8), 0)]
    while waiting:
        phases, start = waiting.pop()
        program.fix(phases)
        if harmless():
            continue
        for at in range(start, len(phases)):
            signs = [
                sign for sign in (1, -1) if not program.least(program.relus[at], -sign, deadline).bound >= 0
            ]
            if len(signs) == 2:
                waiting += [(np.where(np.arange(len(phases)) == at, sign, phases), at + 1) for sign in signs]
                break
            phases[at] = signs[0] if signs else -1
            program.fix(phases)
        else:
            yield phases


def prove_by_stars(task: Task) -> bool:
    if (root := _reduced_root(task)) is None:
        return task.proven
    program, proven = Program(root.task.network, root.bounds), True
    task.note(f"star enumerates the phases of {len(program.relus)} ReLUs")
    for members in root.task.cases:
        harmless = partial(program.refutes, root.task, members)
        for _ in exact_stars(program, task.deadline, harmless):
            proven &= harmless()
    return proven


def prove_by_mip(task: Task) -> bool:
    if (root := _reduced_root(task)) is None:
        return task.proven
    program = Program(root.task.network, root.bounds, integer=True)
    refuted = [program.refutes(root.task, members) for members in root.task.cases]
    task.note(f"mip with {len(program.relus)} binaries closed {sum(refuted)} of {len(refuted)} cases")
    return all(refuted)


def _reduced_root(task: Task) -> Root | None:
    """What is left for the solver. None if that is nothing, or too much."""
    if not task.network.piecewise_linear:
        raise Unsupported("The methods 'mip' and 'star' take no sigmoid, tanh or softmax. Use 'auto'.")
    root = Root(task)
    if task.proven:
        return None
    attack(task, effort=0)  # The solver may use up all the time.
    root.reduce()
    if root.task.network.convolutional or root.task.network.weights > MOST_WEIGHTS:
        task.note("the network is too large for the solver")
        return None
    root.tighten(8, time_share=0.3)  # Tight bounds mean fewer binaries, and a closer relaxation.
    root.reduce()
    return root
