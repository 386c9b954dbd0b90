"""How often and how far the model is wrong."""

from math import hypot, sqrt
from typing import ClassVar

import numpy as np

from proofmark.components.assessment.metric import Mean, Median, Proportion, Rows, Sums
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_DATA, ANY_PROBLEM

_ROUND_OFF = 1e-6


class Accuracy(Proportion):
    """The share of correct answers. For regression: of those within `tolerance`."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=ANY_PROBLEM)
    column: ClassVar[str] = "correct"
    certifiable: ClassVar[bool] = True
    method: str = "accuracy"


class Stability(Proportion):
    """The share of answers that are the clean answer, right or wrong. Under attack, a wrong one does not count."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=("classification",))
    column: ClassVar[str] = "stable"
    method: str = "stability"

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        return super().of_sums(rows, sums) if self.column in rows else np.full(1, np.nan)


class Error(Mean):
    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=("regression", "counting"))
    higher_is_better: ClassVar[bool] = False
    lowest: ClassVar[float] = 0
    certifiable: ClassVar[bool] = True

    def failure(self, value: float, rows: Rows) -> float:
        """A typical error. Where the samples show none beyond round-off, that of a blind guess."""
        target = rows["target"] if "target" in rows else np.zeros(1)
        return value if value > _ROUND_OFF * np.abs(target).mean() else float(target.std()) or np.inf

    def moved_by(self, failures: float, value: float, rows: Rows) -> float:
        return failures * self.failure(value, rows)


class MeanAbsoluteError(Error):
    """The mean absolute error, over all outputs."""

    column: ClassVar[str] = "absolute_error"
    method: str = "mae"


class RootMeanSquaredError(Error):
    """The root of the mean squared error, over all outputs."""

    column: ClassVar[str] = "squared_error"
    method: str = "rmse"

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        return np.sqrt(super().of_sums(rows, sums))

    def moved_by(self, failures: float, value: float, rows: Rows) -> float:
        failed = value + self.failure(value, rows)
        return hypot(sqrt(1 - failures) * value, sqrt(failures) * failed) - value


class TargetRate(Proportion):
    """The share of samples that a targeted attack brings to its target."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=("classification",))
    column: ClassVar[str] = "reached_target"
    higher_is_better: ClassVar[bool] = False
    method: str = "target_rate"


class MedianDistance(Median):
    """The median size of the smallest breaking change found, over the samples that are correct when clean."""

    needs: ClassVar[Needs] = Needs(problems=("classification",))
    method: str = "median_distance"

    def values(self, rows: Rows) -> np.ndarray:
        return rows["distance"][rows["distance"] > 0]
