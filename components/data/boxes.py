"""Boxes as a data set's truth, and those that come as arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from proofmark.components.data import limits
from proofmark.components.data.dataset import Dataset, Truth
from proofmark.components.errors import InputError, suggest
from proofmark.components.models.guards import refuse_past


class Annotations(NamedTuple):
    boxes: Sequence[np.ndarray]
    """For each image, (boxes, 6): the corners as shares of its size, the class's number, and 1 for a crowd."""
    names: dict[int, str]
    """By number, if the data declares its classes."""


def padded(images: Sequence[np.ndarray], most: int = 1) -> np.ndarray:
    """(images, boxes, columns), with −1 as the class of what is no box."""
    boxes = np.zeros((len(images), max(most, *map(len, images)), images[0].shape[1]), np.float32)
    boxes[..., 4] = -1
    for row, image in enumerate(images):
        boxes[row, : len(image)] = image
    return boxes


def with_boxes(data: Dataset, annotations: Annotations, objects: Sequence[str]) -> Dataset:
    """`objects` are the classes to keep, if not all."""
    images, names = annotations
    every = np.concatenate(images)
    numbers = sorted(names) or np.unique(every[:, 4]).astype(int).tolist()
    refuse_past(max(numbers, default=0), 2**24, "class numbers", "Number the classes from 0.")
    refuse_past(len(numbers), limits.CLASSES, "classes")
    classes = [names.get(number, str(number)) for number in numbers]
    if unknown := set(objects) - set(classes):
        raise InputError(f"The data has no class '{min(unknown)}'. {suggest(min(unknown), classes)}")
    wanted = [index for index, name in enumerate(classes) if name in objects]
    most = max(map(len, images))

    def one(position: int) -> np.ndarray:
        assert data.placement is not None
        boxes, (height, width) = images[position].astype(float), data.placement(position).placed
        boxes[:, :4] *= (width, height, width, height)
        boxes[:, 4] = np.searchsorted(numbers, boxes[:, 4])
        return boxes[np.isin(boxes[:, 4], wanted)] if wanted else boxes

    truth = Truth(
        "boxes",
        lambda positions: padded([*map(one, positions.tolist())], max(1, most)),
        tuple(numbers),
        bool(names),
        tuple(wanted or range(len(classes)) if names or wanted else ()),
    )
    fact = f"{len(every):,} of {len(classes)} class(es), in {sum(map(np.any, images)):,} images"
    return replace(data, truth=truth, classes=tuple(classes), labels="numbers").noting({"Boxes": fact})


def from_array(y: np.ndarray, size: tuple[int, int]) -> Annotations:
    """(N, boxes, 5) in pixels; a sixth column marks crowds. Zeros, NaN or a negative class are padding."""
    y = np.pad(y.astype(float), ((0, 0), (0, 0), (0, 6 - y.shape[2])))
    real = (y[..., 4] >= 0) & y[..., :4].any(2) & ~np.isnan(y[..., :4]).all(2)
    fits = np.isfinite(y).all(2) & (y[..., 4] == y[..., 4].round()) & (y[..., 2:4] >= y[..., :2]).all(2)
    fits &= np.isin(y[..., 5], (0, 1))
    if (real & ~fits).any() or (real.any() and y[real][:, :4].max() <= 1 < min(size)):
        raise InputError(
            f"The boxes of sample {(real & ~fits).any(1).argmax()} are not left, top, right and bottom "
            "in pixels, followed by a whole class number."
        )
    scaled = y / (*size[::-1], *size[::-1], 1, 1)
    return Annotations([image[kept] for image, kept in zip(scaled, real, strict=True)], {})
