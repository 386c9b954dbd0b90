"""95% confidence intervals."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from math import ceil, inf, isfinite, nan, sqrt
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from proofmark.components.data.dataset import Dataset

Z = NormalDist().inv_cdf(0.975)
RESAMPLES = 2000
_BUCKETS = 512
_FEW_UNITS = 30

Interval = tuple[float, float]


def wilson(share: float, n: float) -> Interval:
    """The interval of a proportion."""
    centre = share + Z**2 / (2 * n)
    reach = Z * sqrt(share * (1 - share) / n + Z**2 / (4 * n**2))
    low, high = ((centre + side * reach) / (1 + Z**2 / n) for side in (-1, 1))
    return (0.0 if share == 0 else low), (1.0 if share == 1 else high)


def clopper_pearson(count: int, n: int) -> Interval:
    """The exact interval of a proportion, for where a guarantee is claimed."""
    from scipy.special import betaincinv

    low = betaincinv(count, n - count + 1, 0.025) if count else 0
    return float(low), float(betaincinv(count + 1, n - count, 0.975) if count < n else 1)


def median_interval(values: np.ndarray, independent: float = 1) -> Interval:
    """Between two order statistics, which holds for any distribution. It takes six values to have an end.

    `independent` is the number of units for each sample.
    """
    from scipy.special import bdtr

    count = max(1, int(len(values) * independent))
    outside = int(np.searchsorted(bdtr(np.arange(count), count, 0.5), 0.025, "right"))
    if not outside:
        return 0.0, inf
    ordered, skipped = np.sort(values), (outside - 1) * len(values) // count
    return float(ordered[skipped]), float(ordered[-1 - skipped])


def percentiles(value: float, resampled: np.ndarray, units: int) -> Interval:
    """The bootstrap interval. It is too narrow on few units, so there it is widened as Student's t would."""
    defined = resampled[~np.isnan(resampled)]
    if not isfinite(value) or not len(defined):
        return (value, value) if not isfinite(value) else (nan, nan)
    if units < 2:
        return -inf, inf
    low, high = np.sort(defined)[[ceil(share * len(defined)) - 1 for share in (0.025, 0.975)]].tolist()
    widening = 1.0
    if units < _FEW_UNITS:
        from scipy.special import stdtrit

        widening = float(stdtrit(units - 1, 0.975)) / Z * sqrt(units / (units - 1))
    return value - widening * max(0, value - low), value + widening * max(0, high - value)


class Resampling:
    """The bootstrap over the rows' units: samples, groups or blocks of time.

    Units are dealt at random into at most 512 buckets, and the buckets are resampled. A metric that is made of
    sums then costs one pass over the rows and one small product. Equal units give equal resamples, so
    conditions stay paired.
    """

    def __init__(self, unit: np.ndarray) -> None:
        names, number = np.unique(unit, return_inverse=True)
        self.units = len(names)
        self.buckets = min(self.units, _BUCKETS)
        self.bucket = (np.random.default_rng(0).permutation(self.units) % self.buckets)[number]

    @property
    def weights(self) -> np.ndarray:
        """(resamples, buckets): how often each bucket is drawn."""
        return _weights(self.buckets)

    def sums(self, values: np.ndarray, slot: np.ndarray | None = None, slots: int = 1) -> np.ndarray:
        """(resamples, slots): the sum of the rows' `values` in each row's `slot`."""
        cell = self.bucket if slot is None else self.bucket * slots + slot
        totals = np.bincount(cell, values, self.buckets * slots).reshape(self.buckets, slots)
        return _weights(self.buckets) @ totals.astype(float)

    def rows(self) -> Iterator[np.ndarray]:
        """The row numbers of each resample."""
        numbers = np.arange(len(self.bucket))
        return (np.repeat(numbers, times.astype(int)[self.bucket]) for times in _weights(self.buckets))


def plain_sums(values: np.ndarray, slot: np.ndarray | None = None, slots: int = 1) -> np.ndarray:
    """As `Resampling.sums`, for the rows as they are."""
    return np.array([[values.sum(dtype=float)]]) if slot is None else np.bincount(slot, values, slots)[None]


@lru_cache(8)
def _weights(buckets: int) -> np.ndarray:
    drawn = np.random.default_rng(0).integers(buckets, size=(RESAMPLES, buckets))
    cells = drawn + buckets * np.arange(RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def units_of(data: Dataset) -> np.ndarray | None:
    """By position, the group or block of time that each sample is resampled with. None if they are independent."""
    group, time = (
        None if each is None else each[data.position] for each in (data.structure.group, data.structure.time)
    )
    if group is None and time is None:
        return None
    unit = np.zeros(len(data), int) if group is None else np.unique(group, return_inverse=True)[1]
    if time is not None and unit.max() + 1 < _FEW_UNITS:
        order = np.lexsort((time, unit))
        # A block outlasts a window, since windows that overlap share their errors.
        spacing = max(1.0, float(np.median(np.abs(np.diff(data.position[order]))))) if len(data) > 1 else 1
        overlap = data.shape[1] / spacing if data.kind == "series" and data.structure.until is not None else 1
        unit[order] = np.arange(len(data)) // ceil(max(sqrt(len(data)), overlap))
    by_position = np.zeros(data.position.max() + 1, int)
    by_position[data.position] = unit
    return by_position
