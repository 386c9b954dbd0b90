"""A metric's value, interval and drop on a set of rows."""

from __future__ import annotations

from functools import cached_property
from math import hypot, inf, isfinite, nan

import numpy as np
from pydantic import BaseModel, ConfigDict

from proofmark.components.assessment.intervals import (
    Interval,
    Resampling,
    clopper_pearson,
    percentiles,
    wilson,
)
from proofmark.components.assessment.metric import Metric, Proportion, Rows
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

    def __init__(self, rows: Rows, units: np.ndarray | None = None, exact: bool = False) -> None:
        """`units` is what `units_of` gives. `exact` asks for the Clopper-Pearson interval."""
        self.rows, self._units, self._exact = rows, units, exact
        self._values: dict[Metric, float] = {}
        self._resampled: dict[Metric, np.ndarray] = {}

    def where(self, mask: np.ndarray) -> View:
        return View(Rows(self.rows, np.flatnonzero(mask)), self._units, self._exact)

    @cached_property
    def n(self) -> int:
        return int((self.rows["repeat"] == 0).sum()) if "repeat" in self.rows else len(self.rows["index"])

    @cached_property
    def resampling(self) -> Resampling:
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
        return value, _widened(
            value, percentiles(value, estimates[1:], self.resampling.units), unseen, unseen
        )

    def by_repeat(self, metric: Metric) -> list[float] | None:
        if "repeat" not in self.rows:
            return None
        repeat = self.rows["repeat"]
        return [self.where(repeat == number).value(metric) for number in range(repeat.max() + 1)]

    def interval(self, metric: Metric) -> Interval:
        value = self.value(metric)
        if not isfinite(value):
            return value, value
        if isinstance(metric, Proportion):
            plain = clopper_pearson(round(value * self.n), self.n) if self._exact else wilson(value, self.n)
            if self._units is None:
                return plain
        unseen, resampled = (
            self.unseen(metric),
            percentiles(value, self.resampled(metric), self.resampling.units),
        )
        low, high = _widened(value, resampled, unseen * value, unseen * (1 - value))
        if isinstance(metric, Proportion):
            low, high = min(low, plain[0]), max(high, plain[1])
        return (max(low, 0), min(high, 1)) if metric.share else (max(low, metric.lowest), high)

    def unseen(self, metric: Metric) -> float:
        """The share of failures that these samples could all have missed. No resample can show it."""
        return wilson(0, self.resampling.units * metric.support(self.rows))[1] if metric.share else 0.0

    def drop(self, metric: Metric, clean: View) -> Drop:
        """`clean` holds the same samples, so the two are resampled as pairs."""
        baseline, unseen = clean.estimates(metric), np.float64(self.unseen(metric))
        with np.errstate(all="ignore"):
            drops = (baseline - self.estimates(metric)) * (1 if metric.higher_is_better else -1)
            absolute, absolute_ci = self.summary(drops, unseen)
            relative, relative_ci = self.summary(drops / np.abs(baseline), unseen and unseen / baseline[0])
        return Drop(
            baseline=baseline[0],
            absolute=absolute,
            absolute_ci=absolute_ci,
            relative=relative,
            relative_ci=relative_ci,
        )


def _widened(value: float, interval: Interval, below: float, above: float) -> Interval:
    """As Wilson's interval widens the normal one: by the whole allowance if nothing varies, else by half of it."""
    if not isfinite(value):
        return interval
    low, high = interval
    return value - below / 2 - hypot(value - low, below / 2), value + above / 2 + hypot(
        high - value, above / 2
    )
