"""Metrics of boxes and counts."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from proofmark.components.assessment.intervals import Resampling
from proofmark.components.assessment.metric import Mean, Metric, Rows, Summed, Sums, class_support
from proofmark.components.registry import Needs

_OF_BOXES = Needs(data=("image",), problems=("detection",))
_RECALLS = np.linspace(0, 1, 101)
_CELLS = 2**22
"""How many pairs of a resample and a box are in memory at once."""


class MeanAveragePrecision(Metric):
    """COCO's average precision: the mean over the labelled classes, and over IoUs from 0.5 to 0.95."""

    needs: ClassVar[Needs] = _OF_BOXES
    share: ClassVar[bool] = True
    ious: ClassVar[int] = 10
    method: str = "map"
    positive: NonNegativeInt | None = None
    """The index of the one class to score. The mean over the classes unless given."""

    def value(self, rows: Rows) -> float:
        return float(self._weighted(rows, np.ones((1, 1)), np.zeros(len(rows["objects"]), int))[0])

    def resampled(self, rows: Rows, resampling: Resampling) -> np.ndarray:
        return self._weighted(rows, resampling.weights, resampling.bucket)

    def support(self, rows: Rows) -> float:
        shown = np.concatenate([np.unique(cell) for cell in rows["object_classes"]]).astype(int)
        return class_support(np.bincount(shown), self.positive, len(rows["objects"]))

    def _weighted(self, rows: Rows, weights: np.ndarray, bucket: np.ndarray) -> np.ndarray:
        """A value for each line of `weights`, which says how often the images of each bucket count."""
        total, classes = np.zeros(len(weights)), np.zeros(len(weights))
        for objects, boxes, hits, excused in self._by_class(rows, bucket):
            counts = weights @ np.bincount(objects, minlength=weights.shape[1])
            classes += counts > 0
            step = max(1, _CELLS // max(1, len(boxes)))
            for part in (slice(start, start + step) for start in range(0, len(weights), step)):
                total[part] += _precision(weights[part][:, boxes], hits, excused, counts[part], self.ious)
        with np.errstate(invalid="ignore"):
            return total / classes

    def _by_class(self, rows: Rows, bucket: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """The buckets of a class's objects. Then those of its boxes, in order of score, and how they fared."""
        labels, classes, scores, hits, excused = (
            np.concatenate([*rows[name]])
            for name in ("object_classes", "box_classes", "box_scores", "box_hits", "box_excused")
        )
        objects, boxes = (
            np.repeat(bucket, [*map(len, rows[name])]) for name in ("object_classes", "box_hits")
        )
        order = np.argsort(-scores, kind="stable")
        for label in np.unique(labels) if self.positive is None else [self.positive]:
            own = order[classes[order] == label]
            own = own[: np.flatnonzero(hits[own]).max(initial=-1) + 1]  # What follows the last hit is idle.
            yield objects[labels == label], boxes[own], hits[own], excused[own]


def _precision(
    weights: np.ndarray, hits: np.ndarray, excused: np.ndarray, objects: np.ndarray, ious: int
) -> np.ndarray:
    """One class's best precision from each of 101 recalls on, averaged. `hits` has a bit for each IoU."""
    total, ranks = np.zeros(len(weights)), weights.cumsum(1)
    for bit in 1 << np.arange(ious):
        found, skipped = np.flatnonzero(hits & bit), np.flatnonzero(excused & bit)
        true = weights[:, found].cumsum(1)
        passed = np.pad(weights[:, skipped].cumsum(1), ((0, 0), (1, 0)))[:, np.searchsorted(skipped, found)]
        precision = true / np.maximum(ranks[:, found] - passed, 1)
        best = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        reached = np.searchsorted(_RECALLS, true / np.maximum(objects, 1)[:, None], "right")
        total += (best * np.diff(reached, axis=1, prepend=0)).sum(1)
    return total / (len(_RECALLS) * ious)


class AveragePrecisionAtHalf(MeanAveragePrecision):
    """The same at an IoU of 0.5 alone."""

    ious: ClassVar[int] = 1
    method: str = "map_50"


class LostObjects(Summed):
    """The share of the true objects that no reported box of their class matches at an IoU of 0.5."""

    needs: ClassVar[Needs] = _OF_BOXES
    share: ClassVar[bool] = True
    higher_is_better: ClassVar[bool] = False
    method: str = "lost_objects"

    def support(self, rows: Rows) -> float:
        return max(1, int(np.count_nonzero(rows["objects"]))) / len(rows["objects"])

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        return (sums(rows["lost_objects"]) / sums(rows["objects"]))[:, 0]


class PerImage(Mean):
    higher_is_better: ClassVar[bool] = False
    lowest: ClassVar[float] = 0
    least_failure: ClassVar[float] = 1


class FalseBoxes(PerImage):
    """The mean number of an image's reported boxes that match no object. A second box on one is false."""

    needs: ClassVar[Needs] = _OF_BOXES
    column: ClassVar[str] = "false_boxes"
    method: str = "false_boxes"


class CountError(PerImage):
    """By how many the count is off, on average."""

    needs: ClassVar[Needs] = Needs(problems=("counting",))
    column: ClassVar[str] = "count_error"
    method: str = "count_error"
