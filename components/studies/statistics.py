"""The arithmetic behind the studies, on plain arrays."""

from typing import ClassVar

import numpy as np

from proofmark.components.assessment.methods.classes import mean_area
from proofmark.components.assessment.metric import Mean, Proportion, Rows, Summed, Sums

_TEMPERATURES = (1e-3, 1e3)


class _Share(Proportion):
    column: ClassVar[str] = "value"


class _Average(Mean):
    column: ClassVar[str] = "value"
    lowest: ClassVar[float] = 0


class _Separation(Summed):
    share: ClassVar[bool] = True

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        return mean_area([(rows["value"], rows["positive"])], sums)

    def support(self, rows: Rows) -> float:
        return float(min(rows["positive"].mean(), 1 - rows["positive"].mean()))


# Metrics of a column named `value`. They are not in the registry, since no spec can ask for them.
SHARE, AVERAGE, SEPARATION = _Share(method="share"), _Average(method="mean"), _Separation(method="area")


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The T that minimises the negative log-likelihood of logits / T."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    def loss(log_temperature: float) -> float:
        return -log_softmax(logits / np.exp(log_temperature), 1)[np.arange(len(labels)), labels].mean()

    return float(np.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES), options={"xatol": 1e-7}).x))


def familiarity(logits: np.ndarray) -> dict[str, np.ndarray]:
    """The largest probability and the negative energy. Both are higher for familiar inputs."""
    from scipy.special import logsumexp

    energy = logsumexp(logits.astype(float), 1)
    return {"msp": np.exp(logits.max(1) - energy), "energy": energy}


def vote_entropy(votes: np.ndarray) -> np.ndarray:
    """Of (members, samples) classes."""
    agreeing = (votes[:, None] == votes).mean(0)
    return np.log(1 / agreeing).mean(0)


def mmd(
    first: np.ndarray, second: np.ndarray, permutations: int = 1000, seed: int = 0, width: float | None = None
) -> tuple[float, float]:
    """The unbiased squared maximum mean discrepancy under a Gaussian kernel, and its permutation p-value."""
    from scipy.spatial.distance import squareform
    from sklearn.metrics.pairwise import euclidean_distances

    squares = euclidean_distances(np.concatenate([first, second]).astype(float), squared=True)
    if width is None:
        distances = np.sqrt(squareform(squares, checks=False))
        width = float(np.median(distances) or distances.mean() or 1)
    kernel = np.exp(squares / (-2 * width**2))
    np.fill_diagonal(kernel, 0)
    m, n = len(first), len(second)
    sides = np.tile(np.arange(m + n) < m, (permutations + 1, 1)).astype(float)
    sides[1:] = np.random.default_rng(seed).permuted(sides[1:], axis=1)
    within, reaching = ((sides @ kernel) * sides).sum(1), sides @ kernel.sum(1)
    others = kernel.sum() - 2 * reaching + within
    scores = within / (m * (m - 1)) + others / (n * (n - 1)) - 2 * (reaching - within) / (m * n)
    return float(scores[0]), float((scores >= scores[0] - 1e-12).mean())


def feature_shift(first: np.ndarray, second: np.ndarray, categorical: bool) -> tuple[float, float]:
    """The statistic and p-value of one feature: chi-squared for categories, else Kolmogorov-Smirnov."""
    from scipy.stats import chi2_contingency, ks_2samp

    if categorical:
        names = np.union1d(first, second)
        found = chi2_contingency([(side[:, None] == names).sum(0) for side in (first, second)])
    else:
        found = ks_2samp(first, second)
    return float(found.statistic), float(found.pvalue)


def standardised(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both as flat rows in pooled deviations, so that no column's unit dominates a distance."""
    pooled = np.concatenate([first, second]).reshape(len(first) + len(second), -1).astype(float)
    deviation = pooled.std(0)
    pooled = (pooled - pooled.mean(0)) / np.where(deviation > 0, deviation, 1)
    return pooled[: len(first)], pooled[len(first) :]


def corruption_error(errors: np.ndarray, baseline: np.ndarray | None = None) -> np.ndarray:
    """One corruption's errors, with levels along the first axis: their mean, or their sum over the baseline's.

    It is undefined if the baseline's error is infinite, as after a NaN answer.
    """
    if baseline is None:
        return errors.mean(0)
    with np.errstate(all="ignore"):
        return errors.sum(0) / np.where(np.isfinite(baseline), baseline, np.nan).sum(0)


def fault_score(clean: np.ndarray, disturbed: np.ndarray) -> np.ndarray:
    """The clean loss over the disturbed loss, averaged over the levels along the first axis.

    It is undefined if the clean loss is infinite, as after a NaN answer.
    """
    with np.errstate(all="ignore"):
        return ((np.where(np.isfinite(clean), clean, np.nan) + 1e-6) / (disturbed + 1e-6)).mean(0)
