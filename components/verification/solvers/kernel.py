"""Input splitting for small ReLU networks, compiled, since Python's overhead would be their whole cost.

Each linear bound on a margin also cuts off the part of the box where that margin is positive.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from proofmark.components.verification.graph.activations import ROUNDING
from proofmark.components.verification.solvers.forms import (
    Circuit,
    Forms,
    Scratch,
    add_form,
    compiled,
    form_at,
    propagate,
    substitute,
)

EMPTY, PAUSED, CANDIDATE, TOO_FINE = range(4)
STEPS = 6
"""Rounds of α optimisation for each case on each box."""


class Stack(NamedTuple):
    """Boxes that wait, each with what its parent knew."""

    box: np.ndarray
    open_cases: np.ndarray
    bound: np.ndarray
    known: np.ndarray
    """Lower and upper bounds on every neuron."""


@njit(inline="always")
def _clip(work: Scratch) -> float:
    """Shrink `part` to where the line can be zero or less, and put `point` where it is least. Gives that least."""
    line, part, least = work.line, work.part, work.line[-1]
    for k in range(part.shape[1]):
        work.point[k] = part[0, k] if line[k] > 0 else part[1, k]
        least += line[k] * work.point[k]
    for k in range(part.shape[1] if least <= 0 else 0):
        if line[k] > 0:
            part[1, k] = min(part[1, k], part[0, k] - least / line[k] + ROUNDING)
        elif line[k] < 0:
            part[0, k] = max(part[0, k], part[1, k] - least / line[k] - ROUNDING)
    return least


@compiled
def _bound_mix(forms: Forms, work: Scratch, margins: np.ndarray, gaps: int, shift: float) -> float:
    """A lower bound on `part` of the margins' sum with the weights in `mix`."""
    work.line[:], work.on_gaps[:gaps] = 0.0, 0.0
    size = 0.0
    for row, i in enumerate(margins):
        if work.mix[row] > 0:
            add_form(work, work.mix[row], forms, i)
            work.line[-1] += work.mix[row] * (shift - forms.error[i])
            size += work.mix[row] * forms.size[i]
    size += substitute(forms, work, 0, gaps)[1]
    work.line[-1] -= ROUNDING * size
    return _clip(work)


@compiled
def _improve(forms: Forms, work: Scratch, margins: np.ndarray, gaps: int, rate: float) -> None:
    """Move α and the mix uphill, by the relaxed network's values at `point`."""
    for g in range(gaps):
        i = forms.owner[g]
        z = form_at(forms, i, work)
        work.t[g] = forms.height[g] if work.on_gaps[g] < 0 else (work.alpha[g] - forms.slope[i]) * z
        if work.on_gaps[g] > 0:
            work.alpha[g] = min(max(work.alpha[g] + (rate if z > 0 else -rate), 0.0), 1.0)
    if len(margins) > 1:
        top, largest = 0, -np.inf
        for row, i in enumerate(margins):
            value = form_at(forms, i, work)
            if value > largest:
                top, largest = row, value
        for row in range(len(margins)):
            work.mix[row] = (1 - rate / 2) * work.mix[row] + (rate / 2 if row == top else 0.0)


@compiled
def _violates(forms: Forms, work: Scratch, margins: np.ndarray, gaps: int, shift: float) -> bool:
    """Whether the network itself meets the case at `point`."""
    for g in range(gaps):
        z = form_at(forms, forms.owner[g], work)
        work.t[g] = max(z, 0.0) - forms.slope[forms.owner[g]] * z
    worst = -np.inf
    for i in margins:
        worst = max(worst, form_at(forms, i, work) - 2 * (forms.error[i] + ROUNDING * forms.size[i]))
    return worst + shift <= 0


@compiled
def _blame(forms: Forms, work: Scratch, gaps: int) -> None:
    """Share what each gap costs the bound among the inputs that move its neuron."""
    inputs = len(work.scores)
    for g in range(gaps):
        i, reach = forms.owner[g], 1e-300
        for k in range(inputs):
            reach += abs(forms.linear[i, k])
        for k in range(inputs):
            work.scores[k] += abs(work.on_gaps[g]) * forms.height[g] * (abs(forms.linear[i, k]) / reach)
    for k in range(inputs):
        work.scores[k] += 0.1 * abs(work.line[k])


@compiled
def _bound_case(forms: Forms, work: Scratch, margins: np.ndarray, gaps: int, shift: float) -> float:
    """Positive if the case is refuted. Otherwise `part` holds all of its violations."""
    work.part[0], work.part[1] = -1.0, 1.0
    best, leader = -np.inf, 0
    for row in range(len(margins) if len(margins) > 1 else 0):
        work.mix[:] = 0.0
        work.mix[row] = 1.0
        bound = _bound_mix(forms, work, margins, gaps, shift)
        if bound > 0:
            return bound
        if bound > best:
            best, leader = bound, row
    work.mix[:] = 0.0
    work.mix[leader] = 1.0
    for step in range(STEPS):
        if step:
            _improve(forms, work, margins, gaps, 0.8 / step)
        best = max(best, _bound_mix(forms, work, margins, gaps, shift))
        if best > 0:
            break
    return best


@compiled
def _bound_box(net: Circuit, forms: Forms, work: Scratch, stack: Stack, top: int, shift: float) -> int:
    """Close what cases it can, and clip the box to the rest. Gives EMPTY, CANDIDATE, or PAUSED if open."""
    box = stack.box[top]
    work.on_gaps[:], work.scores[:] = 0.0, 0.0
    gaps = propagate(net, forms, work, box, stack.known[top])
    if gaps < 0:
        return PAUSED
    work.hull[0], work.hull[1], stack.bound[top], still_open = 1.0, -1.0, np.inf, False
    for case in range(len(net.case_starts) - 1):
        if not stack.open_cases[top, case]:
            continue
        margins = net.case_margins[net.case_starts[case] : net.case_starts[case + 1]]
        bound = _bound_case(forms, work, margins, gaps, shift)
        if 0 < bound < np.inf:
            stack.open_cases[top, case] = False
            continue
        still_open = True
        _blame(forms, work, gaps)
        stack.bound[top] = min(stack.bound[top], bound)
        for k in range(box.shape[1]):
            work.hull[0, k], work.hull[1, k] = (
                min(work.hull[0, k], work.part[0, k]),
                max(work.hull[1, k], work.part[1, k]),
            )
        if _violates(forms, work, margins, gaps, shift):
            return CANDIDATE
    if not still_open:
        return EMPTY
    for k in range(box.shape[1]):
        centre, radius, nudge = forms.linear[k, -1], forms.linear[k, k], forms.error[k]
        box[0, k] = max(box[0, k], centre + radius * work.hull[0, k] - nudge)
        box[1, k] = min(box[1, k], centre + radius * work.hull[1, k] + nudge)
        work.scores[k] *= work.hull[1, k] - work.hull[0, k]
    return PAUSED


@compiled
def _axis(work: Scratch, box: np.ndarray) -> int:
    """The input that is most to blame, or else the widest."""
    axis = 0
    for k in range(box.shape[1]):
        if (work.scores[k], box[1, k] - box[0, k]) > (work.scores[axis], box[1, axis] - box[0, axis]):
            axis = k
    return axis


@compiled
def _duplicate(stack: Stack, top: int) -> None:
    """In loops, which compile far more quickly than array assignments."""
    stack.bound[top + 1] = stack.bound[top]
    for case in range(stack.open_cases.shape[1]):
        stack.open_cases[top + 1, case] = stack.open_cases[top, case]
    for ends in (stack.box, stack.known):
        for i in range(ends.shape[2]):
            ends[top + 1, 0, i], ends[top + 1, 1, i] = ends[top, 0, i], ends[top, 1, i]


@compiled
def search(
    net: Circuit, forms: Forms, work: Scratch, stack: Stack, budget: int, shift: float
) -> tuple[int, int, int]:
    """Work depth first from the box at the bottom of the stack, with `shift` added to every margin.

    Gives why it stopped, how many boxes wait, and how many it bounded. A candidate is `point` in the top box.
    """
    top = 0
    for done in range(1, budget + 1):
        status = _bound_box(net, forms, work, stack, top, shift)
        if status == EMPTY:
            top -= 1
        if status == CANDIDATE or top < 0:
            return status, top + 1, done
        if status == EMPTY:
            continue
        box, axis = stack.box[top], _axis(work, stack.box[top])
        middle = (box[0, axis] + box[1, axis]) / 2
        if not box[0, axis] < middle < box[1, axis]:
            return TOO_FINE, top, done
        _duplicate(stack, top)
        nearer = 1 if work.line[axis] > 0 else 0  # The half with the lower bound goes on top.
        stack.box[top + 1, nearer, axis], stack.box[top, 1 - nearer, axis] = middle, middle
        top += 1
        if top + 1 == len(stack.bound):
            return PAUSED, top + 1, done
    return PAUSED, top + 1, budget
