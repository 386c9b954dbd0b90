"""Metrics by subgroup and by class, and the worst group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import isnan
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from proofmark.components.assessment.intervals import units_of
from proofmark.components.assessment.metric import Metric
from proofmark.components.assessment.metrics import (
    GAP,
    Measurement,
    bounded_by_members,
    measure,
    named,
    view_of,
)
from proofmark.components.grouping import grouped

if TYPE_CHECKING:
    from proofmark.components.condition import Condition
    from proofmark.components.data.dataset import Dataset
    from proofmark.components.subject import Subject

SMALL_GROUP = 30
MOST_VALUES = 30
"""A column of numbers with more values than this is cut into `BANDS` of equal count."""
BANDS = 5
MOST_CLASSES = 50
BY_CLASS = {
    "classification": "recall",
    "segmentation": "miou",
    "detection": "map",
    "similarity": "recall_at_1",
}


class Group(NamedTuple):
    by: tuple[str, ...]
    values: tuple[str, ...]
    members: np.ndarray
    """Positions in the data."""


def groupings(columns: Sequence[str]) -> list[tuple[str, ...]]:
    """Each column, each pair of them, and all together."""
    sizes = sorted({1, 2, len(columns)} - {0})
    return [chosen for size in sizes for chosen in combinations(columns, size)]


def groups_of(data: Dataset) -> Iterator[Group]:
    coded = {name: _coded(values) for name, values in data.groups.items()}
    for by in groupings(list(coded)):
        cell = np.zeros(len(data), int)
        for names, codes in (coded[name] for name in by):
            _, first, cell = np.unique(cell * len(names) + codes, return_index=True, return_inverse=True)
        for number, row in enumerate(first):
            values = tuple(coded[name][0][coded[name][1][row]] for name in by)
            yield Group(by, values, data.position[cell == number])


def classes_of(data: Dataset) -> Iterator[Group]:
    """A class of pixels or boxes rests on every sample, since any may be answered with it."""
    by_sample = not data.truth or data.truth.form == "matches"
    for index in _classes_in(data):
        yield Group(
            ("class",), (_name(index, data),), data.position[data.y == index] if by_sample else data.position
        )


def _classes_in(data: Dataset) -> list[int]:
    if not data.truth or data.truth.form == "matches":
        return np.unique(data.y).tolist()
    truths = map(data.truth.read, data.position[:, None])
    found = (y if data.truth.form == "masks" else y[y[..., 5] == 0][:, 4] for y in truths)
    return sorted({int(index) for labels in found for index in np.unique(labels) if index >= 0})


def _name(index: int, data: Dataset) -> str:
    return data.classes[index] if index < len(data.classes) else str(index)


def _coded(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The groups' names, and each sample's group."""
    if values.dtype.kind not in "iuf":
        import pandas as pd

        found, distinct = pd.factorize(values, use_na_sentinel=False)
        names, codes = np.unique(distinct.astype(str), return_inverse=True)
        return names.tolist(), codes[found]
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= MOST_VALUES:
        return [f"{value:.15g}" for value in distinct], codes
    edges = np.nanquantile(values, np.arange(1, BANDS) / BANDS)
    _, codes = np.unique(np.where(np.isnan(values), BANDS, np.digitize(values, edges)), return_inverse=True)
    bands = (values[codes == code] for code in range(codes.max() + 1))
    return [f"{band.min():g} to {band.max():g}" for band in bands], codes


def by_group(
    conditions: Sequence[Condition], data: Dataset, metrics: Sequence[Metric], groups: Iterator[Group]
) -> list[Measurement]:
    """The first condition is the clean one. Those of studies are left out."""
    units, found = units_of(data), []
    whole = view_of(conditions[0], units)
    swept = {number: one for number, one in enumerate(conditions) if one.kind != "study"}
    paired = {n for n, one in swept.items() if np.array_equal(one.columns["index"], whole.rows["index"])}
    for group in groups:
        inside = np.zeros(data.position.max() + 1, bool)
        inside[group.members] = True
        clean = whole.take(rows := np.flatnonzero(inside[whole.rows["index"]]))
        about = {"by": group.by, "group": group.values, "small": len(group.members) < SMALL_GROUP}
        for number, condition in swept.items():
            view = view_of(condition, units)  # Kept for all conditions at once, these would fill the memory.
            part = view.take(rows, clean) if number in paired else view.where(inside[view.rows["index"]])
            measured = measure(condition, metrics, part, clean)
            found += [one.model_copy(update={"condition": number, **about}) for one in measured]
    return bounded_by_members(found)


def recall_by_class(conditions: Sequence[Condition], data: Dataset) -> list[Measurement]:
    """A class's recall is the accuracy on its samples."""
    found = by_group(conditions, data, [named("accuracy")], classes_of(data))
    return [one.model_copy(update={"metric": "recall"}) for one in found if one.metric == "accuracy"]


def per_class(conditions: Sequence[Condition], subject: Subject, asked: bool) -> list[Measurement]:
    """The problem's figure for each class. With very many classes only the clean one, unless it is asked for."""
    data, metric = subject.data, BY_CLASS.get(subject.problem.kind)
    if metric is None or (metric == "recall_at_1" and not data.classes):
        return []
    classes = _classes_in(data)
    if not asked and len(classes if data.truth else data.classes) > MOST_CLASSES:
        conditions = conditions[:1]
    if metric == "recall":
        return recall_by_class(conditions, data)
    if metric == "recall_at_1":
        return by_group(conditions, data, [named(metric)], classes_of(data))
    found = []
    for index in classes:
        group = Group(("class",), (_name(index, data),), data.position)
        found += by_group(
            conditions, data, [named(metric).model_copy(update={"positive": index})], iter([group])
        )
    return [one for one in found if one.metric == metric]


def worst_groups(subgroups: Sequence[Measurement]) -> list[Measurement]:
    """For each condition, metric and grouping: the worst group, then its gap to the best."""
    rivals = grouped(subgroups, lambda one: (one.condition, one.metric, one.by))
    return [found for _, measured in sorted(rivals.items()) for found in _worst_and_gap(measured)]


def _worst_and_gap(measured: list[Measurement]) -> list[Measurement]:
    sign = 1 if named(measured[0].metric).higher_is_better else -1
    # A group in which the metric is undefined comes first: it cannot be called good.
    ranked = sorted(measured, key=lambda one: (not isnan(one.value), sign * one.value))
    lows, highs = np.array([one.ci for one in ranked]).T
    with np.errstate(invalid="ignore"):
        # The widest and the narrowest gap that the groups' own intervals allow.
        ci = (float(np.maximum(0, lows.max() - highs.min())), float(highs.max() - lows.min()))
    gap = {
        "metric": ranked[0].metric + GAP,
        "value": abs(ranked[-1].value - ranked[0].value),
        "ci": ci,
        **dict.fromkeys(("drop", "repeats", "verdicts")),
    }
    return [ranked[0], ranked[0].model_copy(update=gap)]
