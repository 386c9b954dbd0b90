"""Whether the model's scores tell unfamiliar inputs from familiar ones."""

from __future__ import annotations

from math import inf, nan
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.intervals import Resampling, plain_sums
from proofmark.components.assessment.metric import Metric, Rows, Sums
from proofmark.components.data.settings import DataSettings
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_DATA, OneOrMany
from proofmark.components.studies.statistics import (
    SEPARATION,
    familiarity,
)
from proofmark.components.studies.study import Outcome, Study

if TYPE_CHECKING:
    from proofmark.components.studies.bench import Bench

_ACCEPTED = 0.95
_MOST_RANKS = 200


class _OfRanks(Metric):
    """A function of how many familiar and unfamiliar rows have each score, from the lowest up."""

    share: ClassVar[bool] = True

    def of_counts(self, known: np.ndarray, unknown: np.ndarray, pooled: bool) -> np.ndarray:
        """`pooled` says that each count is of a range of scores."""
        raise NotImplementedError

    def value(self, rows: Rows) -> float:
        return float(self._of_sums(rows, plain_sums, len(rows["value"]))[0])

    def resampled(self, rows: Rows, resampling: Resampling) -> np.ndarray:
        """Neighbouring scores are pooled, which keeps the spread. The shift that it brings is taken out."""
        pooling = self.value(rows) - self._of_sums(rows, plain_sums, _MOST_RANKS)
        return self._of_sums(rows, resampling.sums, _MOST_RANKS) + pooling

    def support(self, rows: Rows) -> float:
        return SEPARATION.support(rows)

    def _of_sums(self, rows: Rows, sums: Sums, most: int) -> np.ndarray:
        distinct, rank = np.unique(rows["value"], return_inverse=True)
        slots, sides = min(most, len(distinct)), (rows["positive"], ~rows["positive"])
        if slots < len(distinct):
            # The sides weigh alike, or the few scores of a rare one would all share a slot.
            shares = sum(np.bincount(rank, side) / max(1, side.sum()) for side in sides) / 2
            rank = ((np.cumsum(shares) - shares) * slots).astype(int).clip(max=slots - 1)[rank]
        known, unknown = (sums(side, rank, slots) for side in sides)
        with np.errstate(all="ignore"):
            return self.of_counts(known, unknown, slots < len(distinct))


class _FalsePositives(_OfRanks):
    """The share of the unfamiliar inputs that pass the highest threshold which accepts 95% of the familiar."""

    def of_counts(self, known: np.ndarray, unknown: np.ndarray, pooled: bool) -> np.ndarray:
        higher = known.sum(1, keepdims=True) - known.cumsum(1)
        wanting = _ACCEPTED * known.sum(1, keepdims=True) - 1e-9 - higher
        accepted = (wanting / known).clip(0, 1) if pooled else wanting > 0
        return np.where(known.any(1), (unknown * accepted).sum(1) / unknown.sum(1), nan)


class _AveragePrecision(_OfRanks):
    """The unfamiliar inputs are the positive class."""

    def of_counts(self, known: np.ndarray, unknown: np.ndarray, pooled: bool) -> np.ndarray:
        precision = unknown.cumsum(1) / np.maximum((known + unknown).cumsum(1), 1)
        return (unknown * precision).sum(1) / unknown.sum(1)


FIGURES = {
    "ood_auroc": SEPARATION,
    "ood_fpr95": _FalsePositives(method="fpr95"),
    "ood_auprc": _AveragePrecision(method="auprc"),
}


class OutOfDistribution(Study):
    """AUROC, FPR95 and AUPRC of the largest probability and of the energy, against a set of unfamiliar inputs."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=("classification",))
    shares: ClassVar[tuple[str, ...]] = tuple(FIGURES)
    method: str = "ood"

    data: DataSettings
    """The unfamiliar inputs."""
    scores: Annotated[tuple[Literal["msp", "energy"], ...], Field(min_length=1), OneOrMany] = (
        "msp",
        "energy",
    )

    def run(self, bench: Bench) -> Outcome:
        other, outcome = bench.open_data(self.data), Outcome()
        known, unknown = familiarity(bench.outputs()), familiarity(bench.outputs(other))
        right = {"correct": bench.clean.columns["correct"]}
        foreign = {"correct": np.zeros(len(other), bool), "other_data": np.ones(len(other), bool)}
        bench.record(f"{self.label}: familiar", None, [(bench.subject.data.position, known | right)])
        bench.record(f"{self.label}: unfamiliar", None, [(other.position, unknown | foreign)])
        for name in self.scores:
            if name == "energy" and (np.abs(known[name]) < 1e-2).all():
                outcome.notes.append(
                    "The model gives probabilities, whose energy is always 0, so it is not reported."
                )
                continue
            view = separation(known[name], unknown[name])
            outcome.figures += [
                self.measured(figure, metric, view, name) for figure, metric in FIGURES.items()
            ]
        return outcome


def separation(known: np.ndarray, unknown: np.ndarray) -> View:
    """A NaN score counts against the detector on either side."""
    score = np.concatenate(
        [np.where(np.isnan(known), -inf, known), np.where(np.isnan(unknown), inf, unknown)]
    )
    index = np.arange(len(score))
    return View(Rows({"index": index, "value": score, "positive": index < len(known)}))
