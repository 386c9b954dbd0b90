"""Which found boxes are true ones, by COCO's rules."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

IOUS = np.linspace(0.5, 0.95, 10)


class Matched(NamedTuple):
    """One image's boxes, the most confident first."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    hits: np.ndarray
    """(boxes, IOUS): it is the first to claim a true object of its class."""
    excused: np.ndarray
    """(boxes, IOUS): it claims none, but lies in a crowd of its class."""
    objects: np.ndarray
    """The true objects' classes."""


def overlaps(found: Tensor, true: Tensor, crowd: Tensor) -> Tensor:
    """(..., found, true): the IoU or, with a crowd, the share of the found box that lies in it."""
    found, true = found[..., :, None, :], true[..., None, :, :]
    sides = found[..., 2:].minimum(true[..., 2:]) - found[..., :2].maximum(true[..., :2])
    shared, own = _area(sides), _area(found[..., 2:] - found[..., :2])
    union = own + _area(true[..., 2:] - true[..., :2]) - shared
    return shared / own.where(crowd[..., None, :], union).clamp(min=1e-12)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0].clamp(min=0) * sides[..., 1].clamp(min=0)


def match(found: Tensor, truth: Tensor) -> Matched:
    """`found` is in order of score. Both have six columns, and `truth` may be padded."""
    truth = truth[truth[:, 4] >= 0]
    crowd = truth[:, 5] > 0
    same = found[:, 5, None] == truth[:, 4]
    near = (overlaps(found[:, :4].double(), truth[:, :4].double(), crowd) * same).numpy()
    to_objects = near[:, ~crowd.numpy()][:, ::-1]  # Of two equal overlaps, COCO takes the later.
    hits = np.zeros((len(found), len(IOUS)), bool)
    free = np.ones((len(IOUS), to_objects.shape[1]), bool)
    for row in np.flatnonzero(to_objects.max(1, initial=0) >= IOUS[0]):
        offers = to_objects[row] * free
        hits[row] = offers.max(1) >= IOUS
        free[hits[row], offers.argmax(1)[hits[row]]] = False
    excused = ~hits & (near[:, crowd.numpy()].max(1, initial=0)[:, None] >= IOUS)
    boxes, scores, classes = found[:, :4].numpy(), found[:, 4].numpy(), found[:, 5].int().numpy()
    return Matched(boxes, scores, classes, hits, excused, truth[~crowd, 4].int().numpy())
