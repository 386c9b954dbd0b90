"""Rounds changes onto whole numbers and categories. Random search does so for every query, so it is compiled."""

import numpy as np
from numba import njit

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_SLACK = 1 + 1e-9


@_compiled
def snap(
    x: np.ndarray,
    change: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    grid: np.ndarray,
    scale: np.ndarray,
    groups: np.ndarray,
    power: float,
    eps: float,
) -> None:
    """Round `change` towards the sample, then take further steps and switch categories while the budget lasts.

    The first four have a row for each sample. `groups` names each value's one-hot group by a member, or is −1.
    """
    count = x.shape[1]
    outer, urge, least = np.empty(count), np.empty(count), np.empty(count)
    winner = np.empty(count, np.int64)
    for row in range(len(x)):
        inner = change[row]
        _choose_categories(inner, groups, winner, urge, least)
        for at in range(count):
            group, step = groups[at], grid[at]
            if group >= 0:
                inner[at], outer[at], give = 0.0, (winner[group] == at) - x[row, at], 0.0
            else:
                steps = inner[at] / step * _SLACK if step > 0 else 0.0
                inner[at] = np.trunc(steps) * step if step > 0 else inner[at]
                outer[at], give = inner[at] + np.sign(steps) * step, 1e-4 * step
                urge[at] = abs(steps - np.trunc(steps))
            if not lower[row, at] - x[row, at] - give <= outer[at] <= upper[row, at] - x[row, at] + give:
                urge[at if group < 0 else group] = 0.0
        if power < np.inf and eps < np.inf:
            _share_budget(inner, outer, urge, scale, groups, power, eps)
        for at in range(count):
            if urge[at if groups[at] < 0 else groups[at]] > 0.5:
                inner[at] = outer[at]


@_compiled
def _choose_categories(
    change: np.ndarray, groups: np.ndarray, winner: np.ndarray, urge: np.ndarray, least: np.ndarray
) -> None:
    """A group's urge is for the member that is pulled most, by its lead over the one that is pulled least."""
    for at in range(len(groups)):
        winner[at], least[at], urge[at] = -1, np.inf, 0.0
    for at, group in enumerate(groups):
        if group >= 0:
            if winner[group] < 0 or change[at] > change[winner[group]]:
                winner[group] = at
            least[group] = min(least[group], change[at])
            urge[group] = (change[winner[group]] - least[group]) / 2


@_compiled
def _share_budget(
    inner: np.ndarray,
    outer: np.ndarray,
    urge: np.ndarray,
    scale: np.ndarray,
    groups: np.ndarray,
    power: float,
    eps: float,
) -> None:
    """The strongest urges become 1 while the budget pays for them, and all others 0."""
    price, spare = np.zeros(len(inner)), eps**power * (1 + 1e-12)
    for at, group in enumerate(groups):
        if scale[at] > 0:
            spent, wanted = abs(inner[at] / scale[at]), abs(outer[at] / scale[at])
            spent, wanted = (spent, wanted) if power == 1 else (spent * spent, wanted * wanted)
            price[at if group < 0 else group] += wanted - spent
            spare -= spent
    keen, count = np.empty(len(urge), np.int64), 0
    weakness = np.empty(len(urge))
    for at in range(len(urge)):
        if urge[at] > 1e-3 and price[at] <= spare:
            keen[count], weakness[count], count = at, -urge[at], count + 1
        urge[at] = 0.0
    for rank in np.argsort(weakness[:count], kind="mergesort"):
        spare -= price[keen[rank]]
        urge[keen[rank]] = spare >= 0
