"""Labels in any form, and which of a model's outputs each stands for."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from proofmark.components.data import limits
from proofmark.components.data.dataset import Dataset
from proofmark.components.errors import InputError, suggest
from proofmark.components.models.guards import listed, refuse_past
from proofmark.components.settings import ProblemKind

MANY_LABELS = 20
"""Up to this many different whole numbers may be classes or values. More are values, where both fit."""
_WHOLE = re.compile(r"-?\d{1,18}")


def folded(name: str) -> str:
    """A name without the differences that do not make it another: case, spacing, and a closing full stop."""
    words = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return words.removesuffix(".").rstrip() or words


def encode_labels(data: Dataset, problem: ProblemKind | None) -> Dataset:
    """Turn the labels as they were stored into values, or into indices of the data's own sorted labels."""
    if data.labels == "none":
        return data
    y = data.y[:, 0] if data.y.shape[1:] == (1,) else data.y
    if y.ndim > 2:
        raise InputError(f"Each label has shape {y.shape[1:]}. Give a class, or a row of values, per sample.")
    if y.dtype.kind not in "biuf":
        if problem == "regression" or y.ndim > 1:
            raise InputError(f"The targets must be numbers, or one name per sample; the first is '{y[0]}'.")
        return _classes(replace(data, labels="names"), y.astype(str))
    if not np.isfinite(y).all():
        raise InputError(f"The label of sample {np.argwhere(~np.isfinite(y))[0, 0]} is not a finite number.")
    is_class = (y == np.round(y.astype(float))).all() if y.ndim == 1 else _is_one_hot(y)
    if problem == "classification" and not is_class:
        raise InputError("Class labels must be whole numbers, names or one-hot rows. These are other values.")
    if problem == "regression" or not is_class:
        return replace(data, y=y.astype(np.float32).reshape(len(y), -1), labels="outputs")
    return _classes(replace(data, labels="numbers"), y.argmax(1) if y.ndim == 2 else y.astype(np.int64))


def _is_one_hot(y: np.ndarray) -> bool:
    return bool(((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all())


def _classes(data: Dataset, y: np.ndarray) -> Dataset:
    distinct, index = np.unique(y, return_inverse=True)
    names = np.array([str(each) for each in distinct])
    order = np.argsort([int(name) for name in names]) if _all_whole(names.tolist()) else np.arange(len(names))
    return replace(data, y=np.argsort(order)[index].astype(np.int64), classes=tuple(names[order].tolist()))


def _all_whole(names: Sequence[str]) -> bool:
    return all(map(_WHOLE.fullmatch, names))


def as_values(data: Dataset) -> Dataset:
    """Whole-number labels as the targets of a regression."""
    return replace(data, y=np.array(data.classes, np.float32)[data.y, None], classes=(), labels="outputs")


def own_classes(data: Dataset) -> tuple[str, ...]:
    """The outputs of a model that is yet to be trained on this data."""
    counted = data.labels == "numbers" and data.classes[0] == "0"
    count = int(data.classes[-1]) + 1 if counted else len(data.classes)
    refuse_past(count, limits.CLASSES, "classes", "If the labels are values, set problem: regression.")
    return tuple(map(str, range(count))) if counted else data.classes


def match_outputs(data: Dataset, outputs: int, names: tuple[str, ...]) -> Dataset:
    """Index the labels by a model's outputs. `names` are the outputs' labels, if they are known."""
    index, rule = _output_of_each(data, outputs, names)
    classes = list(names or map(str, range(outputs)))
    for label, output in zip(data.classes, index, strict=True):
        classes[output] = classes[output] if names else label
    pairs = (f"{label} → {output}" for label, output in zip(data.classes, index, strict=True))
    notes = []
    if rule == "in sorted order" and sorted(data.classes) != list(data.classes):
        notes.append(
            f"The labels {listed(data.classes)} are matched with the outputs in the order of their numbers, "
            "but many trainers sort them as text. Set model.classes to be sure."
        )
    matched = replace(data, y=np.array(index, np.int64)[data.y], classes=tuple(classes), labels="outputs")
    return matched.noting({"Label → output": f"{listed(pairs, 20)} ({rule})"}, notes)


def by_names(labels: Sequence[str], names: tuple[str, ...]) -> list[int]:
    """The index of each label among a model's classes, or −1, however it is spelt."""
    known = {folded(name): index for index, name in enumerate(names)}
    known |= {name: index for index, name in enumerate(names)}
    return [known.get(label, known.get(folded(label), -1)) for label in labels]


def _output_of_each(data: Dataset, outputs: int, names: tuple[str, ...]) -> tuple[list[int], str]:
    labels = data.classes
    found = by_names(labels, names)
    if -1 not in found:
        return found, "by name"
    are_indices = _all_whole(labels) and int(labels[0]) >= 0 and int(labels[-1]) < outputs
    if are_indices and not (names and _all_whole(names)):
        return [int(label) for label in labels], "as indices"
    if names:
        label = labels[found.index(-1)]
        advice = suggest(label, names) if len(names) <= 30 else f"They are {listed(names, 5)}."
        raise InputError(
            f"The label '{label}' is not one of the model's classes. {advice} "
            "To name the outputs yourself, list their labels in model.classes."
        )
    if data.labels == "names" and len(labels) == outputs:
        return list(range(outputs)), "in sorted order"
    example = f", such as [{listed(labels)}]" if len(labels) == outputs else ""
    raise InputError(
        f"The labels are {listed(labels)}, but the model has {outputs} classes, numbered 0 to {outputs - 1}. "
        f"Correct the labels, or list the label of each output in model.classes{example}."
        + " If the model gives embeddings, set problem: similarity."
        * (len(labels) != outputs)
    )
