"""95% confidence intervals."""

from collections.abc import Callable
from math import sqrt
from statistics import NormalDist

import numpy as np

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 2000


def wilson(share: float, n: int) -> tuple[float, float]:
    """The interval of a proportion."""
    centre = share + _Z**2 / (2 * n)
    reach = _Z * sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2))
    low, high = ((centre + side * reach) / (1 + _Z**2 / n) for side in (-1, 1))
    return (0.0 if share == 0 else low), (1.0 if share == 1 else high)


def bootstrap(values: np.ndarray, statistic: Callable[[np.ndarray], float]) -> tuple[float, float]:
    """The percentile interval of any statistic. Resamples are seeded alike, so conditions stay paired."""
    random = np.random.default_rng(0)
    estimates = [statistic(values[random.integers(len(values), size=len(values))]) for _ in range(_RESAMPLES)]
    low, high = np.quantile(estimates, [0.025, 0.975], method="inverted_cdf")
    return float(low), float(high)
