"""Whether confidence means what it says. A NaN answer counts as certain and wrong."""

from math import log
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from proofmark.components.assessment.metric import Mean, Rows, Summed, Sums
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_DATA


class Loss(Summed):
    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=("classification",))
    higher_is_better: ClassVar[bool] = False
    lowest: ClassVar[float] = 0
    least_failure: ClassVar[float] = 0.5


class Brier(Loss, Mean):
    """The mean squared distance of the probabilities from the one-hot label, summed over the classes."""

    column: ClassVar[str] = "brier"
    method: str = "brier"


class NegativeLogLikelihood(Loss, Mean):
    """The mean of −ln p(label)."""

    least_failure: ClassVar[float] = log(2)
    column: ClassVar[str] = "nll"
    method: str = "nll"


class CalibrationError(Loss):
    """The expected calibration error of the top class, in bins of equal width (Guo et al. 2017)."""

    method: str = "ece"

    bins: Annotated[int, Field(ge=1, le=1000)] = 15

    def bin_of(self, confidence: np.ndarray) -> np.ndarray:
        return np.minimum((confidence * self.bins).astype(int), self.bins - 1)

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        confidence = np.nan_to_num(rows["confidence"].astype(float), nan=1)
        gaps = sums(rows["correct"] - confidence, self.bin_of(confidence), self.bins)
        return np.abs(gaps).sum(1) / sums(np.ones(len(confidence)))[:, 0]


class AdaptiveCalibrationError(CalibrationError):
    """The expected calibration error in bins of equal count. Equal confidences share a bin."""

    method: str = "adaptive_ece"

    def bin_of(self, confidence: np.ndarray) -> np.ndarray:
        last = -(-np.arange(1, self.bins) * len(confidence) // self.bins) - 1
        return np.searchsorted(np.sort(confidence)[last], confidence)
