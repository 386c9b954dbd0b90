"""Input splitting for small ReLU networks, compiled, since Python's overhead would be their whole cost.

On a box scaled to e in [−1, 1], a ReLU that may change sign is slope·z + t, with its gap t in [0, height].
Every z is then exactly affine in e and the earlier gaps: a zonotope. CROWN tightens that by putting
(α − slope)·z in place of a gap. Each linear bound on a margin also cuts off a part of the box.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, uint64

from proofmark.components.verification.graph.activations import ROUNDING

EMPTY, PAUSED, CANDIDATE, TOO_FINE = range(4)
STEPS = 6
"""Rounds of α optimisation for each case on each box."""
_UNIT = 2.0**-52

# Sums may be reordered, but NaN and infinity keep their meaning.
compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


class Circuit(NamedTuple):
    """Neurons in an order of evaluation, the inputs first, with their weights as compressed rows."""

    starts: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    error: np.ndarray
    is_relu: np.ndarray
    case_starts: np.ndarray
    case_margins: np.ndarray
    """The neurons that are each case's margins."""


class Stack(NamedTuple):
    """Boxes that wait, each with what its parent knew."""

    box: np.ndarray
    open_cases: np.ndarray
    bound: np.ndarray
    known: np.ndarray
    """Lower and upper bounds on every neuron."""


class Forms(NamedTuple):
    """Each neuron's z on the current box."""

    linear: np.ndarray
    """Coefficients on e, then the constant."""
    pool: np.ndarray
    span: np.ndarray
    """Where in the pool its coefficients on gaps start, and the first and the end of those gaps."""
    slope: np.ndarray
    gap: np.ndarray
    """The number of its own gap, or −1."""
    error: np.ndarray
    size: np.ndarray
    """At least the sum of the magnitudes of its terms."""
    owner: np.ndarray
    height: np.ndarray
    """The last two are per gap."""


class Scratch(NamedTuple):
    line: np.ndarray
    on_gaps: np.ndarray
    alpha: np.ndarray
    z: np.ndarray
    t: np.ndarray
    point: np.ndarray
    part: np.ndarray
    hull: np.ndarray
    scores: np.ndarray
    mix: np.ndarray


@njit(inline="always")
def _add_gaps(target: np.ndarray, shift: int, factor: float, forms: Forms, i: int) -> None:
    source, goal = uint64(forms.span[i, 0]), uint64(shift + forms.span[i, 1])
    for k in range(uint64(forms.span[i, 2] - forms.span[i, 1])):
        target[goal + k] += factor * forms.pool[source + k]


@njit(inline="always")
def _add_form(work: Scratch, factor: float, forms: Forms, i: int) -> None:
    for k in range(uint64(len(work.line))):
        work.line[k] += factor * forms.linear[uint64(i), k]
    _add_gaps(work.on_gaps, 0, factor, forms, i)


@njit(inline="always")
def _value(forms: Forms, i: int, work: Scratch) -> float:
    total, source, first = 0.0, uint64(forms.span[i, 0]), uint64(forms.span[i, 1])
    for k in range(uint64(len(work.point))):
        total += forms.linear[uint64(i), k] * work.point[k]
    for k in range(uint64(forms.span[i, 2] - forms.span[i, 1])):
        total += forms.pool[source + k] * work.t[first + k]
    return total


@njit(inline="always")
def _substitute(forms: Forms, work: Scratch, first: int, end: int) -> tuple[int, float]:
    """Remove the gaps from the function in `work`. Gives the first gap met, and the terms' magnitude."""
    g, size = end - 1, 0.0
    while g >= first:
        coefficient, i = work.on_gaps[g], forms.owner[g]
        if coefficient > 0:
            factor = coefficient * (work.alpha[g] - forms.slope[i])
            _add_form(work, factor, forms, i)
            size += abs(factor) * forms.size[i]
            if forms.span[i, 2] > forms.span[i, 1]:
                first = min(first, forms.span[i, 1])
        else:
            work.line[-1] += coefficient * forms.height[g]
            size -= coefficient * forms.height[g]
        g -= 1
    return first, size


@njit(inline="always")
def _crown(forms: Forms, work: Scratch, i: int, sign: float) -> float:
    """A lower bound on sign·z."""
    work.line[:] = 0.0
    _add_form(work, sign, forms, i)
    first, size = _substitute(forms, work, forms.span[i, 1], forms.span[i, 2])
    work.on_gaps[first : forms.span[i, 2]] = 0.0
    bound = work.line[-1] - ROUNDING * (size + forms.size[i])
    for k in range(len(work.line) - 1):
        bound -= abs(work.line[k])
    return bound


@njit(inline="always")
def _sum_sources(net: Circuit, forms: Forms, i: int, used: int) -> bool:
    """Build neuron i's form at this place in the pool. False if the pool is full."""
    first, end = len(forms.owner), 0
    error, size = 0.0, abs(net.bias[i])
    forms.linear[i] = 0.0
    forms.linear[i, -1] = net.bias[i]
    for entry in range(net.starts[i], net.starts[i + 1]):
        j = net.sources[entry]
        if forms.slope[j] != 0:
            if forms.span[j, 2] > forms.span[j, 1]:
                first, end = min(first, forms.span[j, 1]), max(end, forms.span[j, 2])
            if forms.gap[j] >= 0:
                first, end = min(first, forms.gap[j]), max(end, forms.gap[j] + 1)
    first = min(first, end)
    if used + end - first > len(forms.pool):
        return False
    forms.pool[used : used + end - first] = 0.0
    for entry in range(net.starts[i], net.starts[i + 1]):
        j, weight = net.sources[entry], net.weights[entry]
        if forms.slope[j] != 0:
            factor = weight * forms.slope[j]
            for k in range(uint64(forms.linear.shape[1])):
                forms.linear[uint64(i), k] += factor * forms.linear[j, k]
            _add_gaps(forms.pool, used - first, factor, forms, j)
            if forms.gap[j] >= 0:
                forms.pool[used - first + forms.gap[j]] += weight
            error += abs(weight) * forms.error[j]
            size += abs(weight) * forms.size[j]
    while first < end and forms.pool[used] == 0:
        first, used = first + 1, used + 1
    forms.span[i, 0], forms.span[i, 1], forms.span[i, 2] = used, first, end
    forms.error[i] = error + net.error[i] + 2 * _UNIT * (net.starts[i + 1] - net.starts[i] + 4) * size
    return True


@njit(inline="always")
def _range(forms: Forms, i: int) -> tuple[float, float]:
    """The zonotope's bounds on z."""
    reach, middle, spread = 0.0, 0.0, 0.0
    for k in range(uint64(forms.linear.shape[1] - 1)):
        reach += abs(forms.linear[uint64(i), k])
    source, first = uint64(forms.span[i, 0]), uint64(forms.span[i, 1])
    for k in range(uint64(forms.span[i, 2] - forms.span[i, 1])):
        term = forms.pool[source + k] * forms.height[first + k]
        middle, spread = middle + term, spread + abs(term)
    forms.size[i] = abs(forms.linear[i, -1]) + reach + spread
    middle, reach = forms.linear[i, -1] + middle / 2, reach + spread / 2 + ROUNDING * forms.size[i]
    return middle - reach, middle + reach


@compiled
def propagate(net: Circuit, forms: Forms, work: Scratch, box: np.ndarray, known: np.ndarray) -> int:
    """Build every form on the box, and tighten `known`. Gives the number of gaps, or −1 if that failed."""
    inputs, gaps, used = box.shape[1], 0, 0
    for i in range(inputs):
        forms.linear[i] = 0.0
        forms.linear[i, i], forms.linear[i, -1] = (box[1, i] - box[0, i]) / 2, (box[1, i] + box[0, i]) / 2
        forms.size[i] = max(abs(box[0, i]), abs(box[1, i]))
        forms.slope[i], forms.gap[i], forms.error[i] = 1.0, -1, 8 * _UNIT * forms.size[i]
        forms.span[i] = 0
    for i in range(inputs, len(net.bias)):
        forms.slope[i], forms.gap[i] = 0.0, -1
        if net.is_relu[i] and known[1, i] <= 0:
            continue
        if not _sum_sources(net, forms, i, used):
            return -1
        used = forms.span[i, 0] + forms.span[i, 2] - forms.span[i, 1]
        lower, upper = _range(forms, i)
        error = forms.error[i]
        if not np.isfinite(lower + upper + error):
            return -1
        lower, upper = max(lower, known[0, i] - error), min(upper, known[1, i] + error)
        if net.is_relu[i] and lower < 0 < upper and forms.span[i, 2] > forms.span[i, 1]:
            upper = min(upper, -_crown(forms, work, i, -1.0))
            if upper > 0:
                lower = max(lower, _crown(forms, work, i, 1.0))
        known[0, i], known[1, i] = max(known[0, i], lower - error), min(known[1, i], upper + error)
        if not net.is_relu[i] or lower >= 0:
            forms.slope[i] = 1.0
        elif known[1, i] > 0:
            upper = max(upper, error)
            forms.slope[i], forms.gap[i] = upper / (upper - lower), gaps
            forms.owner[gaps], forms.height[gaps] = i, -lower * forms.slope[i] * (1 + ROUNDING)
            work.alpha[gaps] = 1.0 if upper > -lower else 0.0
            gaps += 1
    return gaps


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
            _add_form(work, work.mix[row], forms, i)
            work.line[-1] += work.mix[row] * (shift - forms.error[i])
            size += work.mix[row] * forms.size[i]
    size += _substitute(forms, work, 0, gaps)[1]
    work.line[-1] -= ROUNDING * size
    return _clip(work)


@compiled
def _improve(forms: Forms, work: Scratch, margins: np.ndarray, gaps: int, rate: float) -> None:
    """Move α and the mix uphill, by the relaxed network's values at `point`."""
    for g in range(gaps):
        i = forms.owner[g]
        z = _value(forms, i, work)
        work.t[g] = forms.height[g] if work.on_gaps[g] < 0 else (work.alpha[g] - forms.slope[i]) * z
        if work.on_gaps[g] > 0:
            work.alpha[g] = min(max(work.alpha[g] + (rate if z > 0 else -rate), 0.0), 1.0)
    if len(margins) > 1:
        for row, i in enumerate(margins):
            work.z[row] = _value(forms, i, work)
        top = np.argmax(work.z[: len(margins)])
        for row in range(len(margins)):
            work.mix[row] = (1 - rate / 2) * work.mix[row] + (rate / 2 if row == top else 0.0)


@compiled
def _violates(forms: Forms, work: Scratch, margins: np.ndarray, gaps: int, shift: float) -> bool:
    """Whether the network itself meets the case at `point`."""
    for g in range(gaps):
        z = _value(forms, forms.owner[g], work)
        work.t[g] = max(z, 0.0) - forms.slope[forms.owner[g]] * z
    worst = -np.inf
    for i in margins:
        worst = max(worst, _value(forms, i, work) - 2 * (forms.error[i] + ROUNDING * forms.size[i]))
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
    work.hull[0], work.hull[1], stack.bound[top] = 1.0, -1.0, np.inf
    for case in np.flatnonzero(stack.open_cases[top]):
        margins = net.case_margins[net.case_starts[case] : net.case_starts[case + 1]]
        bound = _bound_case(forms, work, margins, gaps, shift)
        if 0 < bound < np.inf:
            stack.open_cases[top, case] = False
            continue
        _blame(forms, work, gaps)
        stack.bound[top] = min(stack.bound[top], bound)
        for k in range(box.shape[1]):
            work.hull[0, k], work.hull[1, k] = (
                min(work.hull[0, k], work.part[0, k]),
                max(work.hull[1, k], work.part[1, k]),
            )
        if _violates(forms, work, margins, gaps, shift):
            return CANDIDATE
    if not stack.open_cases[top].any():
        return EMPTY
    for k in range(box.shape[1]):
        centre, radius, nudge = forms.linear[k, -1], forms.linear[k, k], forms.error[k]
        box[0, k] = max(box[0, k], centre + radius * work.hull[0, k] - nudge)
        box[1, k] = min(box[1, k], centre + radius * work.hull[1, k] + nudge)
        work.scores[k] *= work.hull[1, k] - work.hull[0, k]
    return PAUSED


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
        box = stack.box[top]
        axis = np.argmax(work.scores) if work.scores.max() > 0 else np.argmax(box[1] - box[0])
        middle = (box[0, axis] + box[1, axis]) / 2
        if not box[0, axis] < middle < box[1, axis]:
            return TOO_FINE, top, done
        stack.box[top + 1], stack.known[top + 1] = box, stack.known[top]
        stack.open_cases[top + 1], stack.bound[top + 1] = stack.open_cases[top], stack.bound[top]
        nearer = 1 if work.line[axis] > 0 else 0  # The half with the lower bound goes on top.
        stack.box[top + 1, nearer, axis], stack.box[top, 1 - nearer, axis] = middle, middle
        top += 1
        if top + 1 == len(stack.bound):
            return PAUSED, top + 1, done
    return PAUSED, top + 1, budget
