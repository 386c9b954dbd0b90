"""Choosing and splitting samples: in proportion to the classes, by whole groups, or by time."""

import numpy as np

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.settings import Grouping
from proofmark.components.errors import InputError


def split(data: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """The rest, and about `share` of the samples held out. Both keep the data's order."""
    way, count = data.structure.split_by, max(1, round(share * len(data)))
    if way == "time":
        rest, held = _earlier_and_later(data, count)
    else:
        draw = _whole_groups if way == "group" else _stratified
        held = draw(data, min(count, len(data) - 1), np.random.default_rng(seed))
        rest = np.setdiff1d(np.arange(len(data)), held)
    if not len(rest) or not len(held):
        raise InputError(f"{len(data):,} sample(s) cannot be split by {way}: one side would be empty.")
    return data.subset(rest), data.subset(held)


def sample(data: Dataset, count: int, way: Grouping, seed: int) -> Dataset:
    """`count` samples in the data's order; by group, the whole groups that come nearest to it."""
    if count >= len(data):
        return data
    if way == "time":
        in_time = np.argsort(_of_samples(data, data.structure.time), kind="stable")
        return data.subset(np.sort(in_time[evenly(len(data), count)]))
    draw = _whole_groups if way == "group" else _stratified
    return data.subset(draw(data, count, np.random.default_rng(seed)))


def evenly(total: int, count: int) -> np.ndarray:
    """Up to `count` rows, spread over all of them."""
    return np.linspace(0, total - 1, min(count, total)).round().astype(int)


def _of_samples(data: Dataset, values: np.ndarray | None) -> np.ndarray:
    assert values is not None
    return values[data.position]


def _stratified(data: Dataset, count: int, random: np.random.Generator) -> np.ndarray:
    """Every k-th sample in order of label, so that each class, or range of values, gets its share."""
    shuffled = random.permutation(len(data))
    by_label = shuffled[np.argsort(data.y.reshape(len(data), -1)[shuffled, 0], kind="stable")]
    return np.sort(by_label[(np.arange(count) * len(data) + random.integers(len(data))) // max(count, 1)])


def _whole_groups(data: Dataset, count: int, random: np.random.Generator) -> np.ndarray:
    _, group, sizes = np.unique(
        _of_samples(data, data.structure.group), return_inverse=True, return_counts=True
    )
    order = random.permutation(len(sizes))
    totals = sizes[order].cumsum()[: max(1, len(sizes) - 1)]
    return np.flatnonzero(np.isin(group, order[: np.abs(totals - count).argmin() + 1]))


def _earlier_and_later(data: Dataset, count: int) -> tuple[np.ndarray, np.ndarray]:
    """No target of the earlier side lies at or after the cut."""
    time = _of_samples(data, data.structure.time)
    until = time if data.structure.until is None else _of_samples(data, data.structure.until)
    cut = np.sort(time)[-count]
    return np.flatnonzero(until < cut), np.flatnonzero(time >= cut)
