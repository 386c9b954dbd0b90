"""What counts of noisy answers allow one to say."""

from bisect import bisect
from typing import Any

import numpy as np
from scipy.special import bdtr, betaincinv, ndtr

FIRST_LOOK = 100


def least_share(hits: Any, draws: int, alpha: float) -> Any:
    """The one-sided Clopper-Pearson bound: the true share is lower with a chance of at most `alpha`."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1), draws - hits + 1, alpha), 0.0)


def looks(draws: int, alpha: float) -> list[tuple[int, float]]:
    """After how many draws a sequential test looks, and the part of `alpha` that each look spends.

    The parts add up to `alpha`, so the bounds of all looks hold together, wherever the test stops.
    The last look gets half, which keeps it almost as sharp as a single test.
    """
    early = [FIRST_LOOK << doublings for doublings in range(32) if FIRST_LOOK << doublings <= draws * 2 / 3]
    return [*((count, alpha / 2 / len(early)) for count in early), (draws, alpha / 2 if early else alpha)]


def lowest_rank(draws: int, deviations: float, alpha: float) -> int:
    """The largest k for which the k-th smallest draw is below the Φ(−deviations) quantile, but for `alpha`.

    It is 0 if not even the smallest will do. By symmetry the k-th largest is above the Φ(deviations) quantile.
    """
    return bisect(range(draws), alpha, key=lambda rank: bdtr(rank, draws, ndtr(-deviations)))


def separated(counts: np.ndarray, alpha: float) -> bool:
    """Whether a two-sided binomial test tells the two largest counts apart."""
    second, first = np.sort(counts)[-2:]
    return bool(first > second and 2 * bdtr(second, first + second, 0.5) <= alpha)
