"""Whether the model's scores tell unfamiliar inputs from familiar ones."""

from __future__ import annotations

from math import inf, nan
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.metric import Metric, Rows
from proofmark.components.data.settings import DataSettings
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_DATA, OneOrMany
from proofmark.components.studies.statistics import (
    SEPARATION,
    false_positive_rate,
    familiarity,
)
from proofmark.components.studies.study import Outcome, Study

if TYPE_CHECKING:
    from proofmark.components.studies.bench import Bench


class _FalsePositives(Metric):
    share: ClassVar[bool] = True

    def value(self, rows: Rows) -> float:
        known = rows["positive"]
        return (
            false_positive_rate(rows["value"][known], rows["value"][~known])
            if 0 < known.sum() < len(known)
            else nan
        )

    def support(self, rows: Rows) -> float:
        return SEPARATION.support(rows)


class _AveragePrecision(_FalsePositives):
    """The unfamiliar inputs are the positive class. The rows are in ascending order of `value`."""

    def value(self, rows: Rows) -> float:
        score = rows["value"]
        last_of_tie = np.flatnonzero(np.append(score[1:] != score[:-1], True))
        found = np.cumsum(~rows["positive"])[last_of_tie]
        return (
            float((np.diff(found, prepend=0) * found / (last_of_tie + 1)).sum() / found[-1])
            if found[-1]
            else nan
        )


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
        right = {"correct": bench.clean.rows["correct"].to_numpy()}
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
    order = np.argsort(score)
    return View(Rows({"index": order, "value": score[order], "positive": order < len(known)}))
