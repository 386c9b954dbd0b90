"""The one data type that every method works on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from proofmark.components.errors import InputError, suggest
from proofmark.components.lazy import torch
from proofmark.components.settings import DataKind

BATCH_VALUES = 2**21
"""How many input values a batch holds by default, so that memory does not depend on the data's size."""

LabelForm = Literal["none", "numbers", "names", "outputs", "predicted"]
"""What `y` holds. `numbers` and `names` index the data's own labels, not yet matched with a model's
outputs; `outputs` are the user's labels or values once they are; `predicted` are the model's clean answers."""

Edit = Callable[[np.ndarray, int], np.ndarray]
"""Changes one image in the input range, given its position."""


class Batch(NamedTuple):
    position: np.ndarray
    """Each sample's position in the user's data."""
    x: torch.Tensor
    y: torch.Tensor


class Target(NamedTuple):
    channel: str
    step: int
    """Counted from 1 after the window. 0 is no forecast."""


@dataclass(frozen=True)
class Truth:
    """Targets that are more than a label. They are read on demand, as the samples are."""

    form: Literal["masks", "boxes", "matches"]
    read: Callable[[np.ndarray], np.ndarray]
    """By position. Masks are (N, height, width) int64 classes, and −1 where there is none. Boxes are
    (N, most, 6) float32: left, top, right, bottom, class and whether it is a crowd; class −1 is no box."""
    numbers: tuple[int, ...] = ()
    """The number that the data gives each of its classes."""
    named: bool = False
    """Whether the data also names them."""
    present: tuple[int, ...] = ()
    """Once they are matched with a model's classes: those that the data knows."""


class Placement(NamedTuple):
    """Where an image lies in its sample, which begins at the top left. Both are (height, width)."""

    own: tuple[int, int]
    placed: tuple[int, int]


@dataclass(frozen=True)
class Feature:
    """One input value of a table, after encoding."""

    name: str
    column: str
    """The user's column. The features of a one-hot group share it."""
    kind: Literal["number", "integer", "category", "one_hot"] = "number"
    categories: tuple[str, ...] = ()
    """For `category`: the name of each code. For `one_hot`: the one category that sets it."""
    fill: float | None = None
    """For a number: what stands in for a missing cell."""


@dataclass(frozen=True)
class Structure:
    """What ties samples together. The arrays cover all of the user's data, and are indexed by position."""

    split_by: Literal["class", "group", "time"] = "class"
    group: np.ndarray | None = None
    time: np.ndarray | None = None
    until: np.ndarray | None = None
    """For windows: the time of the last target, where `time` is that of the first."""


@dataclass(frozen=True)
class Dataset:
    """Samples that are read on demand.

    A sample is float32: (channels, height, width) for an image, (channels, steps) for a series,
    and (features,) for a table.
    """

    kind: DataKind
    shape: tuple[int, ...]
    position: np.ndarray
    """Where each chosen sample stands in the user's data."""
    y: np.ndarray
    """One entry per chosen sample: an int64 class index, or a row of float32 values for regression.

    With `truth`, it only sorts the samples into strata, and the targets are in a batch's `y`.
    """
    read: Callable[[np.ndarray], np.ndarray]
    """Gives the samples at these positions, in any order."""
    input_range: tuple[float, float] | None = None
    classes: tuple[str, ...] = ()
    features: tuple[Feature, ...] = ()
    groups: dict[str, np.ndarray] = field(default_factory=dict)
    """Subgroup columns, one entry per chosen sample."""
    files: tuple[Path, ...] = ()
    images: tuple[Path, ...] = ()
    """Those of `files` that are one sample each, by position."""
    unread: frozenset[Path] = frozenset()
    """Those of them that `limit` or `sample` left out. Their names bear on the choice, but their content does not."""
    order_assumed: bool = False
    """For a table: whether nothing but the file says in which order the model takes its columns."""
    labels: LabelForm = "outputs"
    scaled: bool = False
    """Whether the samples are 8-bit or 16-bit pixels, which reading scales to the input range."""
    structure: Structure = Structure()
    facts: dict[str, str] = field(default_factory=dict)
    """What was found or decided in reading, for the format check to show."""
    warnings: tuple[str, ...] = ()
    read_edited: Callable[[np.ndarray, Edit], np.ndarray] | None = None
    """For images that may be resized: as `read`, with each one edited while it still has its own size."""
    placement: Callable[[int], Placement] | None = None
    """For the same images, by position."""
    truth: Truth | None = None
    objects: tuple[str, ...] = ()
    """The classes to detect or count, if not all."""
    gallery: Dataset | None = None
    """For similarity: the samples that are searched."""
    targets: tuple[Target, ...] = ()
    """For regression: what each column of `y` is."""
    channels_last: bool = False
    """For arrays: whether the user's own hold their channels last."""

    def __len__(self) -> int:
        return len(self.position)

    def batch(self, rows: np.ndarray | slice) -> Batch:
        position = self.position[rows]
        y = self.truth.read(position) if self.truth else self.y[rows]
        return Batch(position, torch.from_numpy(self.read(position)), torch.tensor(y))

    def batches(self, size: int | None = None) -> Iterator[Batch]:
        size = size or max(1, min(4096, BATCH_VALUES // prod(self.shape)))
        for start in range(0, len(self), size):
            yield self.batch(slice(start, start + size))

    def subset(self, rows: np.ndarray | slice) -> Dataset:
        groups = {name: values[rows] for name, values in self.groups.items()}
        return replace(self, position=self.position[rows], y=self.y[rows], groups=groups)

    def noting(self, facts: dict[str, str] | None = None, warnings: Iterable[str] = ()) -> Dataset:
        return replace(self, facts=self.facts | (facts or {}), warnings=(*self.warnings, *warnings))

    def places(self, column: str | int) -> list[int]:
        """Where a column, named or counted from 0, stands along a sample's first axis. It may fill several."""
        name = str(column)
        for spelling in (str, str.casefold):
            names = ((spelling(one.name), spelling(one.column)) for one in self.features)
            if found := [place for place, both in enumerate(names) if spelling(name) in both]:
                return found
        if name.isdecimal() and int(name) < self.shape[0]:
            return [int(name)]
        known = {feature.column for feature in self.features}
        hint = suggest(name, known) if known else f"Count its columns from 0 to {self.shape[0] - 1}."
        raise InputError(f"The data has no column '{column}'. {hint}")
