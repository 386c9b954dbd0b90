"""The first half of the compiled kernel: exact affine forms of a ReLU network's neurons on one box.

On a box scaled to e in [−1, 1], a ReLU that may change sign is slope·z + t, with its gap t in [0, height].
Every z is then exactly affine in e and the earlier gaps: a zonotope. CROWN tightens that by putting
(α − slope)·z in place of a gap.

numba's cache watches one file at a time: after an edit here, touch kernel.py too.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import njit

from proofmark.components.verification.graph.activations import ROUNDING

_UNIT = 2.0**-52
uint64: Any = numba.uint64
"""An unsigned index spares the check for a negative one, which lets loops vectorise."""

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
def add_form(work: Scratch, factor: float, forms: Forms, i: int) -> None:
    for k in range(uint64(len(work.line))):
        work.line[k] += factor * forms.linear[uint64(i), k]
    _add_gaps(work.on_gaps, 0, factor, forms, i)


@njit(inline="always")
def form_at(forms: Forms, i: int, work: Scratch) -> float:
    total, source, first = 0.0, uint64(forms.span[i, 0]), uint64(forms.span[i, 1])
    for k in range(uint64(len(work.point))):
        total += forms.linear[uint64(i), k] * work.point[k]
    for k in range(uint64(forms.span[i, 2] - forms.span[i, 1])):
        total += forms.pool[source + k] * work.t[first + k]
    return total


@njit(inline="always")
def substitute(forms: Forms, work: Scratch, first: int, end: int) -> tuple[int, float]:
    """Remove the gaps from the function in `work`. Gives the first gap met, and the terms' magnitude."""
    g, size = end - 1, 0.0
    while g >= first:
        coefficient, i = work.on_gaps[g], forms.owner[g]
        if coefficient > 0:
            factor = coefficient * (work.alpha[g] - forms.slope[i])
            add_form(work, factor, forms, i)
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
    add_form(work, sign, forms, i)
    first, size = substitute(forms, work, forms.span[i, 1], forms.span[i, 2])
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
