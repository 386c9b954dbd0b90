"""A VNN-LIB property as boxes of inputs, each with the cases that are violations on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from proofmark.components.verification.formulas import Case, Limit

Limits = dict[tuple[int, bool], Limit]
"""The tightest limit on each input from above (True) and below (False), exactly as written."""


@dataclass(frozen=True)
class Box:
    shared: Limits
    shared_ends: np.ndarray
    """These two are the same for all boxes of a file."""
    own: Limits
    cases: list[Case]

    def limit(self, number: int, above: bool) -> Limit:
        return self.own.get((number, above)) or self.shared[number, above]

    def ends(self) -> np.ndarray:
        """The lower and the upper ends, each the nearest float64."""
        return with_ends(self.shared_ends.copy(), self.own)


def with_ends(ends: np.ndarray, limits: Limits) -> np.ndarray:
    """Writes the limits into an array of shape (2, inputs)."""
    if limits:
        numbers, above, values, *_ = zip(*limits.values(), strict=True)
        ends[np.array(above, int), numbers] = list(map(float, values))
    return ends


@dataclass(frozen=True)
class Specification:
    path: Path
    digest: str
    """SHA-256 of the file."""
    inputs: int
    outputs: int
    boxes: list[Box]
    notes: tuple[str, ...]

    @property
    def varying(self) -> int:
        """How many inputs vary in the first box."""
        return int(np.less(*self.boxes[0].ends()).sum())

    @property
    def whole_box(self) -> Box | None:
        """The region, if it is one box that no comparison between inputs cuts."""
        uncut = (row.on_outputs or not row.terms for case in self.boxes[0].cases for row in case)
        return self.boxes[0] if len(self.boxes) == 1 and all(uncut) else None

    def hull(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the smallest box around all boxes."""
        lower, upper = reduce(_around, (box.ends() for box in self.boxes))
        return lower, upper


def _around(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])
