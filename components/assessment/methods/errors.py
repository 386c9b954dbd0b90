"""How often and how far the model is wrong."""

from typing import ClassVar

import numpy as np

from proofmark.components.assessment.metric import Mean, Metric, Proportion, Rows, Sums
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_DATA, ANY_PROBLEM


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


class TargetRate(Proportion):
    """The share of samples that a targeted attack brings to its target."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=("classification",))
    column: ClassVar[str] = "reached_target"
    higher_is_better: ClassVar[bool] = False
    method: str = "target_rate"


class MedianDistance(Metric):
    """The median size of the smallest breaking change found, over the samples that are correct when clean."""

    needs: ClassVar[Needs] = Needs(problems=("classification",))
    lowest: ClassVar[float] = 0
    method: str = "median_distance"

    def value(self, rows: Rows) -> float:
        distances = rows["distance"][rows["distance"] > 0]
        return float(np.median(distances)) if len(distances) else np.nan
