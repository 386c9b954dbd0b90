"""A metric's value, interval and drop on a set of rows."""

from __future__ import annotations

from functools import cached_property
from math import hypot, inf, isfinite, isnan, nan

import numpy as np
from pydantic import BaseModel, ConfigDict

from proofmark.components.assessment.intervals import (
    Interval,
    Resampling,
    clopper_pearson,
    median_interval,
    percentiles,
    wilson,
)
from proofmark.components.assessment.metric import Median, Metric, Proportion, Rows
from proofmark.components.plugins import answering_for


class Drop(BaseModel):
    """How much worse than on the clean data. For an error, that is its rise."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    baseline: float
    absolute: float
    absolute_ci: Interval
    relative: float
    """As a share of the baseline."""
    relative_ci: Interval

    def floored(self) -> Drop:
        """For a worst case, which may leave the data as it is."""
        return self.model_copy(update={name: _floored(value) for name, value in self if name != "baseline"})


def _floored(value: float | Interval) -> float | Interval:
    return (max(value[0], 0.0), max(value[1], 0.0)) if isinstance(value, tuple) else max(value, 0.0)


class View:
    """Rows under one condition. Repeats of a sample are resampled together, and count as one sample."""

    def __init__(
        self, rows: Rows, units: np.ndarray | None = None, exact: bool = False, like: View | None = None
    ) -> None:
        """`units` is what `units_of` gives. `exact` asks for the Clopper-Pearson interval.

        `like` has the same samples in the same rows, and so the same resamples.
        """
        self.rows, self._units, self._exact, self._like = rows, units, exact, like
        self._values: dict[Metric, float] = {}
        self._resampled: dict[Metric, np.ndarray] = {}

    def where(self, mask: np.ndarray) -> View:
        return self.take(np.flatnonzero(mask))

    def take(self, rows: np.ndarray, like: View | None = None) -> View:
        return View(Rows(self.rows, rows), self._units, self._exact, like)

    @cached_property
    def n(self) -> int:
        if self._like:
            return self._like.n
        return int((self.rows["repeat"] == 0).sum()) if "repeat" in self.rows else len(self.rows["index"])

    @cached_property
    def resampling(self) -> Resampling:
        if self._like:
            return self._like.resampling
        return Resampling(self.rows["index"] if self._units is None else self._units[self.rows["index"]])

    def value(self, metric: Metric) -> float:
        if metric not in self._values:
            with answering_for(metric):
                self._values[metric] = float(metric.value(self.rows))
        return self._values[metric]

    def resampled(self, metric: Metric) -> np.ndarray:
        if metric not in self._resampled:
            with answering_for(metric):
                self._resampled[metric] = metric.resampled(self.rows, self.resampling)
        return self._resampled[metric]

    def estimates(self, metric: Metric) -> np.ndarray:
        """The value, then its resamples. Arithmetic on those of views with the same samples stays paired."""
        return np.append(self.value(metric), self.resampled(metric))

    def summary(self, estimates: np.ndarray, unseen: float = 0) -> tuple[float, Interval]:
        """The value of such arithmetic and its interval, widened for what the samples may have missed.

        Minus infinity is undefined: it comes from taking away an infinite error, and would meet any bound.
        """
        value = nan if estimates[0] == -inf else float(estimates[0])
        return value, self._bootstrap(value, estimates[1:], unseen, unseen)

    def by_repeat(self, metric: Metric) -> list[float] | None:
        if "repeat" not in self.rows:
            return None
        repeat = self.rows["repeat"]
        return [self.where(repeat == number).value(metric) for number in range(repeat.max() + 1)]

    def interval(self, metric: Metric) -> Interval:
        value = self.value(metric)
        if isinstance(metric, Median) and not isnan(value):
            return median_interval(metric.values(self.rows), self.resampling.units / self.n)
        if not isfinite(value):
            # An infinite figure on the good side comes from something that these samples lack.
            flatters = value == (inf if metric.higher_is_better else -inf)
            return (metric.lowest, inf) if flatters else (value, value)
        if isinstance(metric, Proportion):
            plain = clopper_pearson(round(value * self.n), self.n) if self._exact else wilson(value, self.n)
            if self._units is None:
                return plain
        unseen = self.unseen(metric)
        below = min(unseen, self._missed(metric) * (value - metric.lowest))
        below, above = (unseen * value, unseen * (1 - value)) if metric.share else (below, unseen)
        low, high = self._bootstrap(value, self.resampled(metric), below, above)
        if isinstance(metric, Proportion):
            low, high = min(low, plain[0]), max(high, plain[1])
        return (max(low, 0), min(high, 1)) if metric.share else (max(low, metric.lowest), high)

    def unseen(self, metric: Metric) -> float:
        """How far the figure would move with the failures that these samples could all have missed.

        No resample can show them.
        """
        missed = self._missed(metric)
        return missed if metric.share else metric.moved_by(missed, self.value(metric), self.rows)

    def _missed(self, metric: Metric) -> float:
        return wilson(0, self.resampling.units * metric.support(self.rows))[1]

    def _bootstrap(self, value: float, resampled: np.ndarray, below: float, above: float) -> Interval:
        """Widened as Wilson's widens the normal one: by the whole allowance if nothing varies, else by half."""
        low, high = percentiles(value, resampled, self.resampling.units)
        if not isfinite(value):
            return low, high
        low = value - below / 2 - hypot(value - low, below / 2)
        high = value + above / 2 + hypot(high - value, above / 2)
        return (-inf, inf) if low == high else (low, high)  # Nothing says how large a failure would be.

    def drop(self, metric: Metric, clean: View) -> Drop:
        """`clean` holds the same samples, so the two are resampled as pairs."""
        baseline, unseen = clean.estimates(metric), np.fmax(self.unseen(metric), clean.unseen(metric))
        with np.errstate(all="ignore"):
            drops = (baseline - self.estimates(metric)) * (1 if metric.higher_is_better else -1)
            absolute, absolute_ci = self.summary(drops, unseen)
            relative, relative_ci = self.summary(drops / np.abs(baseline), unseen / abs(baseline[0]))
        return Drop(
            baseline=baseline[0],
            absolute=absolute,
            absolute_ci=absolute_ci,
            relative=relative,
            relative_ci=relative_ci,
        )
