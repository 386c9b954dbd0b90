"""Metrics that weigh every class alike. A NaN answer names no class, and ranks as badly as it can."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from proofmark.components.assessment.metric import Rows, Summed, Sums, class_support
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_DATA


class OverClasses(Summed):
    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=("classification",))
    share: ClassVar[bool] = True

    positive: NonNegativeInt | None = None
    """The index of the one class to score. The mean over the classes unless given."""

    def support(self, rows: Rows) -> float:
        return class_support(np.bincount(rows["label"]), self.positive, len(rows["label"]))

    def tallies(self, rows: Rows, sums: Sums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: how many rows are right, have it as their label, and have it as their answer."""
        label, answer = rows["label"], rows["prediction"]
        slots = max(label.max(), answer.max(), self.positive or 0) + 1
        named = sums(answer >= 0, np.maximum(answer, 0), slots)
        return sums(rows["correct"], label, slots), sums(np.ones(len(label)), label, slots), named

    def averaged(self, values: np.ndarray, present: np.ndarray) -> np.ndarray:
        if self.positive is not None:
            return values[:, self.positive]
        return np.where(present, values, 0).sum(1) / present.sum(1)


class Recall(OverClasses):
    """The mean recall of the classes in the labels, also known as balanced accuracy."""

    certifiable: ClassVar[bool] = True
    method: str = "recall"

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        right, labelled, _ = self.tallies(rows, sums)
        return self.averaged(right / labelled, labelled > 0)


class Precision(OverClasses):
    """The mean precision of the classes. One that is never the answer scores 0."""

    method: str = "precision"

    def support(self, rows: Rows) -> float:
        answers = rows["prediction"]
        return class_support(np.bincount(answers[answers >= 0]), self.positive, len(answers))

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        right, labelled, named = self.tallies(rows, sums)
        return self.averaged(right / np.maximum(named, 1), labelled + named > 0)


class F1(OverClasses):
    """The mean F1 score of the classes."""

    method: str = "f1"

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        right, labelled, named = self.tallies(rows, sums)
        return self.averaged(2 * right / (labelled + named), labelled + named > 0)


class Auroc(OverClasses):
    """The mean area under the ROC curve of each class against the rest."""

    needs_scores: ClassVar[bool] = True
    method: str = "auroc"

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        return mean_area(self._one_against_rest(rows), sums)

    def _one_against_rest(self, rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        from scipy.special import log_softmax

        logs, label = log_softmax(rows.scores(), 1), rows["label"]
        for index in np.unique(label) if self.positive is None else [self.positive]:
            if (member := label == index).any() and not member.all():
                yield logs[:, index], member


def mean_area(contests: Iterable[tuple[np.ndarray, np.ndarray]], sums: Sums) -> np.ndarray:
    """Over pairs of scores and who is positive: P(a positive outscores a negative), ties counting half.

    Each row holds the share of the other side that it beats (DeLong et al. 1988). Its distance from the area is
    the row's influence, and resampling that gives the spread without ranking again.
    """
    areas, influence = [], np.zeros(1)
    for score, positive in contests:
        wins, count = _wins(score, positive), positive.sum()
        areas.append(wins[positive].sum() / count)
        influence = influence + (wins - areas[-1]) / np.where(positive, count, len(positive) - count)
    if not areas:
        return np.full(1, np.nan)
    return np.mean(areas) + (sums(influence) - influence.sum())[:, 0] / len(areas)


def _wins(score: np.ndarray, positive: np.ndarray) -> np.ndarray:
    score = np.where(np.isnan(score), np.where(positive, -np.inf, np.inf), score)
    distinct, rank = np.unique(score, return_inverse=True)

    def share_below(side: np.ndarray) -> np.ndarray:
        counts = np.bincount(rank[side], minlength=len(distinct))
        return ((counts.cumsum() - counts / 2) / side.sum())[rank]

    return np.where(positive, share_below(~positive), 1 - share_below(positive))
