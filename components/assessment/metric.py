"""The family of metrics. Each is a view of the per-sample table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import inf
from typing import ClassVar

import numpy as np

from proofmark.components.assessment.intervals import Resampling, plain_sums
from proofmark.components.registry import Method

Sums = Callable[..., np.ndarray]
"""`sums(values, slot, slots)`: see `Resampling.sums`."""


class Rows(Mapping[str, np.ndarray]):
    """Some rows of the per-sample table, by column. A column is copied only once it is read."""

    def __init__(self, table: Mapping[str, np.ndarray], taken: np.ndarray | None = None) -> None:
        self._table, self._taken = table, taken
        self._read: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._read:
            column = np.asarray(self._table[name])
            self._read[name] = column if self._taken is None else column[self._taken]
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def __contains__(self, name: object) -> bool:
        return name in self._table

    def scores(self) -> np.ndarray:
        """(rows, outputs): a classifier's logits, for a metric that sets `needs_scores`."""
        return np.stack([self[name] for name in self if name.startswith("score_")], 1).astype(float)


class Metric(Method):
    family: ClassVar[str] = "metric"
    package: ClassVar[str] = "proofmark.components.assessment.methods"

    higher_is_better: ClassVar[bool] = True
    share: ClassVar[bool] = False
    """Whether it runs from 0 to 1 and reads as a percentage."""
    lowest: ClassVar[float] = -inf
    least_failure: ClassVar[float] = 0
    """What one failure adds at least, such as 1 to a count. It bounds a figure of samples that show none."""
    needs_scores: ClassVar[bool] = False
    """Whether the table must keep every class's score."""
    certifiable: ClassVar[bool] = False
    """Whether it means something for a certificate, whose rows say only what is proven."""

    def value(self, rows: Rows) -> float:
        raise NotImplementedError

    def resampled(self, rows: Rows, resampling: Resampling) -> np.ndarray:
        """The value on each resample."""
        return np.array([self.value(Rows(rows, taken)) for taken in resampling.rows()], float)

    def support(self, rows: Rows) -> float:
        """The part of the samples that it rests on, which is less if a rare class counts in full."""
        return 1.0

    def moved_by(self, failures: float, value: float, rows: Rows) -> float:
        """Unless it is a share: how far it moves if this share of the samples fails, by a typical amount."""
        return failures * max(abs(value), self.least_failure)


class Median(Metric):
    """Of values that are not negative."""

    lowest: ClassVar[float] = 0

    def values(self, rows: Rows) -> np.ndarray:
        raise NotImplementedError

    def value(self, rows: Rows) -> float:
        return float(np.median(values)) if len(values := self.values(rows)) else np.nan


class Summed(Metric):
    """A function of sums over the rows, whose resamples are therefore quick."""

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        """One value for each line of what `sums` returns."""
        raise NotImplementedError

    def value(self, rows: Rows) -> float:
        with np.errstate(all="ignore"):
            return float(self.of_sums(rows, plain_sums)[0])

    def resampled(self, rows: Rows, resampling: Resampling) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.of_sums(rows, resampling.sums)


class Mean(Summed):
    column: ClassVar[str]

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        values = rows[self.column]
        return (sums(values) / sums(np.ones(len(values))))[:, 0]


class Proportion(Mean):
    """The share of rows in which a column is true. It takes Wilson's interval."""

    share: ClassVar[bool] = True


def class_support(counts: np.ndarray, positive: int | None, total: int) -> float:
    """`Metric.support` for one class, or for the mean over all. Each class rests on so many of the samples."""
    counts = counts if positive is None else counts[positive : positive + 1]
    counts = counts[counts > 0] if counts.any() else np.ones(1)
    return min(1.0, float(len(counts) ** 2 / (1 / counts).sum() / total))
