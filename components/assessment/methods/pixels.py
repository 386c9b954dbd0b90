"""Metrics of masks, from one confusion matrix over all labelled pixels."""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from proofmark.components.assessment.metric import Rows, Summed, Sums, class_support
from proofmark.components.errors import InputError
from proofmark.components.registry import Needs


class OfPixels(Summed):
    needs: ClassVar[Needs] = Needs(data=("image",), problems=("segmentation",))
    share: ClassVar[bool] = True
    certifiable: ClassVar[bool] = True


class PixelAccuracy(OfPixels):
    """The share of the labelled pixels that are right."""

    method: str = "pixel_accuracy"

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        return 1 - (sums(rows["wrong_pixels"]) / sums(rows["pixels"]))[:, 0]


class MeanIou(OfPixels):
    """The mean intersection over union of the classes that are in the labels or in the answers."""

    method: str = "miou"
    positive: NonNegativeInt | None = None
    """The index of the one class to score. The mean over the classes unless given."""

    def support(self, rows: Rows) -> float:
        images = np.array([np.count_nonzero(rows[f"labelled_{index}"]) for index in self._classes(rows)])
        return class_support(images, None, len(rows["pixels"]))

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        hits, labelled, answered = (
            np.hstack([sums(rows[f"{name}_{index}"]) for index in self._classes(rows)])
            for name in ("hits", "labelled", "answered")
        )
        union = labelled + answered - hits
        return (hits / np.maximum(union, 1)).sum(1) / (union > 0).sum(1)

    def _classes(self, rows: Rows) -> range:
        count = sum(name.startswith("hits_") for name in rows)
        if self.positive is not None and self.positive >= count:
            raise InputError(f"The metric miou is for class {self.positive}, but there are {count} classes.")
        return range(count) if self.positive is None else range(self.positive, self.positive + 1)


class StablePixels(OfPixels):
    """For a certificate: the share of all pixels whose answer is proven not to change, right or wrong."""

    method: str = "stable_pixels"

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        return (sums(rows["stable_share"]) / sums(np.ones(len(rows["pixels"]))))[:, 0]
