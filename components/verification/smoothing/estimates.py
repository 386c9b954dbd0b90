"""The smoothed model's answer on one sample, and how far it holds. Radii are in deviations of the noise."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from proofmark.components.verification.smoothing.noise import NoisyCopies
from proofmark.components.verification.smoothing.statistics import least_share, looks

SELECTION_DRAWS = 100


class Vote(NamedTuple):
    winner: int
    radius: float
    """The winner holds at any smaller distance. At 0 or below, the smoothed model abstains."""
    counts: np.ndarray
    draws: int


def vote(
    copies: NoisyCopies,
    draws: int,
    alpha: float,
    wanted: Sequence[float] | None = None,
    label: int | None = None,
) -> Vote:
    """Spend every draw on the radius or, given the `wanted` radii, stop once each is reached or out of reach.

    One bound answers for all radii, so `alpha` covers them together. Giving up early can only lose a
    certificate. A winner other than `label` has no radius worth knowing, only whether it abstains.
    """
    winner = int(copies.votes(SELECTION_DRAWS).argmax())  # These draws are not counted again.
    radii = np.array([0.0] if wanted is None or label not in (None, winner) else wanted)
    radii = radii[radii < largest_radius(draws, alpha, wanted is not None)]
    counts, done, radius = np.zeros((), int), 0, -inf
    for total, risk in _plan(draws, alpha, wanted is not None):
        counts, done = counts + copies.votes(total - done), total
        radius = max(radius, float(ndtri(least_share(counts[winner], done, risk))))
        at_most = -ndtri(least_share(done - counts[winner], done, risk))
        if not ((radii >= radius) & (radii < at_most)).any():
            break
    return Vote(winner, radius, counts, done)


def largest_radius(draws: int, alpha: float, sequential: bool) -> float:
    """What a unanimous vote certifies."""
    return max(float(ndtri(risk ** (1 / total))) for total, risk in _plan(draws, alpha, sequential))


def _plan(draws: int, alpha: float, sequential: bool) -> list[tuple[int, float]]:
    return looks(draws, alpha) if sequential else [(draws, alpha)]


class Spread:
    """A regressor's noisy answers. A NaN counts as too low for a lower bound, and too high for an upper one."""

    def __init__(self, values: np.ndarray) -> None:
        """It sorts `values` in place, which puts each NaN last."""
        values.sort(0)
        self._values, self._missing = values, np.isnan(values).sum(0)

    @property
    def median(self) -> np.ndarray:
        return self.between(len(self._values) // 2 + 1)[0]

    def between(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """Each output's rank-th smallest and rank-th largest value. Rank 0 bounds nothing."""
        known, values = rank > self._missing, self._values
        lower, upper = values[(rank - 1 - self._missing).clip(0), np.arange(values.shape[1])], values[-rank]
        return np.where(known, lower.astype(float), -inf), np.where(known, upper.astype(float), inf)

    def radius(self, lowest: np.ndarray, highest: np.ndarray, risk: float) -> float:
        """How far every output's median stays within these ends, with `risk` for each end."""
        hits = min((self._values >= lowest).sum(0).min(), (self._values <= highest).sum(0).min())
        return float(ndtri(least_share(hits, len(self._values), risk)))
