"""Tests whether a figure differs between two models by more than the choice of samples explains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import hypot, inf, isfinite, isnan
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, stdtr, stdtrit

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.intervals import Interval
from proofmark.components.assessment.metric import Metric, Proportion
from proofmark.components.assessment.metrics import Measurement, named
from proofmark.components.comparison.difference import Difference, Test
from proofmark.components.reporting.stored import Samples
from proofmark.components.settings import format_level

SIGNIFICANCE = 0.05


class Figure(NamedTuple):
    """Names a measurement, whichever model it is of."""

    kind: str
    method: str
    norm: str | None
    level: float | None
    metric: str
    occurrence: int = 0
    """A spec may list one attack twice, with other settings."""

    def __str__(self) -> str:
        method = f"{self.method} certificate" if self.kind == "certificate" else self.method
        level = None if self.level is None else format_level(self.level)
        again = f"#{self.occurrence + 1}" if self.occurrence else None
        return " ".join(filter(None, (method, again, self.norm, level, self.metric)))


def by_figure(measurements: Iterable[Measurement]) -> dict[Figure, Measurement]:
    found, seen = {}, Counter[Figure]()
    for one in measurements:
        # 2/255 may also be written 0.00784313725.
        level = None if one.level is None else float(f"{one.level:.7g}")
        figure = Figure(one.kind, one.method, one.norm, level, one.metric)
        found[figure._replace(occurrence=seen[figure])] = one
        seen[figure] += 1
    return found


def source_of(one: Measurement) -> int:
    """The condition whose rows give this figure."""
    return one.condition if one.taken_from is None else one.taken_from


def differences(
    first: Path,
    of_first: Sequence[Measurement],
    second: Path,
    of_second: Sequence[Measurement],
    metrics: Sequence[Metric] = (),
) -> list[Difference]:
    """Between the tables in two folders, which the caller knows to be of the same data and settings.

    `metrics` are those of the spec, if it lists any.
    """
    ours, theirs = by_figure(of_first), by_figure(of_second)
    tester, listed = Tester(Samples(first), Samples(second)), {one.method: one for one in metrics}
    return corrected(
        [
            tester.difference(one, theirs[figure], listed.get(one.metric) or named(one.metric))
            for figure, one in ours.items()
            if figure in theirs
        ]
    )


class Tester:
    def __init__(self, first: Samples, second: Samples, pairs: bool = True) -> None:
        """Without `pairs`, equal positions in the two tables are not taken for the same sample."""
        self._views, self._pairs = (lru_cache(1)(first.view), lru_cache(1)(second.view)), pairs

    def difference(self, first: Measurement, second: Measurement, metric: Metric) -> Difference:
        """`better` is the side that is ahead, until `corrected` has judged it."""
        ours, theirs = self._views[0](source_of(first)), self._views[1](source_of(second))
        change = 0.0 if first.value == second.value else second.value - first.value
        paired, finite = self._pairs and _same_samples(ours, theirs), isfinite(first.value + second.value)
        test: Test = "paired bootstrap" if paired else "unpaired"
        if finite:
            ci = _paired_interval(ours, theirs, metric) if paired else _unpaired_interval(first, second)
            p_value = _p_value(change, ci, min(ours.resampling.units, theirs.resampling.units))
        else:  # No resample changes a failure to answer.
            ci, p_value = (change, change), float(not isfinite(first.value) and not isfinite(second.value))
        if (
            finite
            and paired
            and isinstance(metric, Proportion)
            and _independent(ours)
            and _independent(theirs)
        ):
            before, after = _each_sample(ours, metric), _each_sample(theirs, metric)
            test, p_value = "mcnemar", mcnemar(int((before > after).sum()), int((before < after).sum()))
        goodness = [
            -inf if isnan(one.value) else one.value if metric.higher_is_better else -one.value
            for one in (first, second)
        ]
        return Difference(
            **first.model_dump(include={"kind", "method", "norm", "level", "metric"}),
            first=first.value,
            second=second.value,
            change=change,
            ci=ci,
            p_value=p_value,
            test=test,
            n=min(first.n, second.n),
            paired=paired,
            better=None if goodness[0] == goodness[1] else "first" if goodness[0] > goodness[1] else "second",
        )


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided test, from how many samples only one of the two gets right."""
    return min(1.0, 2 * float(bdtr(min(only_first, only_second), only_first + only_second, 0.5)))


def corrected(found: list[Difference]) -> list[Difference]:
    """By Holm's method: the chance that any `better` is mere noise is at most 5%."""
    adjusted, floor = {}, 0.0
    for rank, at in enumerate(sorted(range(len(found)), key=lambda at: found[at].p_value)):
        adjusted[at] = floor = max(floor, min(1.0, found[at].p_value * (len(found) - rank)))
    return [
        one.model_copy(
            update={"p_adjusted": adjusted[at], "better": one.better if adjusted[at] < SIGNIFICANCE else None}
        )
        for at, one in enumerate(found)
    ]


def _same_samples(first: View, second: View) -> bool:
    (ours, our_rows), (theirs, their_rows) = (
        np.unique(view.rows["index"], return_index=True) for view in (first, second)
    )
    return np.array_equal(ours, theirs) and np.array_equal(
        first.resampling.bucket[our_rows], second.resampling.bucket[their_rows]
    )


def _independent(view: View) -> bool:
    return view.resampling.units == len(view.rows["index"])


def _each_sample(view: View, metric: Proportion) -> np.ndarray:
    """0 or 1, by position: the metric of each row on its own."""
    alone = metric.of_sums(view.rows, lambda values: np.asarray(values, float)[:, None])
    return alone[view.rows["index"].argsort()]


def _paired_interval(first: View, second: View, metric: Metric) -> Interval:
    """Errors that vary get no allowance for unseen failures: it would hide a regression."""
    with np.errstate(all="ignore"):
        changes = second.estimates(metric) - first.estimates(metric)
        return first.summary(changes, 0 if np.ptp(changes) and not metric.share else first.unseen(metric))[1]


def _unpaired_interval(first: Measurement, second: Measurement) -> Interval:
    """From the two intervals, as Newcombe (1998) does for proportions."""
    change = second.value - first.value
    return (
        change - hypot(second.value - second.ci[0], first.ci[1] - first.value),
        change + hypot(second.ci[1] - second.value, first.value - first.ci[0]),
    )


def _p_value(change: float, ci: Interval, units: int) -> float:
    """Read off the interval's end towards zero, since 2,000 resamples cannot show a p below 0.001."""
    reach = change - ci[0] if change > 0 else ci[1] - change
    if change == 0 or units < 2 or not isfinite(reach):
        return 1.0
    t = abs(change) / reach * stdtrit(units - 1, 0.975) if reach > 0 else inf
    return 2 * float(stdtr(units - 1, -t))
