"""A failure in the form that suits its data: original, perturbed, their difference, and the answers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from proofmark.components.data.sentences import decode
from proofmark.components.problems.depiction import Box, Depiction
from proofmark.components.reporting import wording
from proofmark.components.reporting.charts import Chart, Line
from proofmark.components.reporting.failures import Failure, failures
from proofmark.components.reporting.formal import input_names
from proofmark.components.reporting.material import Material
from proofmark.components.reporting.pictures import (
    Picture,
    class_colour,
    mask_picture,
    picture,
    signed_picture,
)

if TYPE_CHECKING:
    from proofmark.components.data.dataset import Dataset, Feature
    from proofmark.components.subject import Subject

_MOST_CHARACTERS = 2_000_000
"""What the gallery may add to the file."""
_MOST_BOXES, _MOST_NEIGHBOURS, _MOST_CELLS, _MOST_CHANNELS, _MOST_CLASSES = 40, 3, 8, 2, 12
_CONTEXT, _MOST_CHANGES = 120, 40


class Near(NamedTuple):
    picture: Picture | None
    label: str
    matches: bool


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    tone: str = ""
    picture: Picture | None = None
    mask: Picture | None = None
    boxes: tuple[Box, ...] = ()
    neighbours: tuple[Near, ...] = ()
    spans: tuple[tuple[str, bool], ...] = ()
    """A text in pieces, each with whether it differs from the other text."""


@dataclass
class Exhibit:
    cause: str
    position: int
    truth: str
    panels: list[Panel]
    charts: list[Chart] = field(default_factory=list)
    cells: list[dict[str, str]] = field(default_factory=list)
    key: dict[str, str] = field(default_factory=dict)
    """The colour of each class in the masks."""
    note: str = ""


def gallery(material: Material) -> Iterator[Exhibit]:
    room = _MOST_CHARACTERS
    for failure in failures(material):
        assert material.subject is not None
        exhibit = _exhibit(failure, material.subject)
        if (room := room - len(repr(exhibit))) < 0:
            return
        yield exhibit


def _exhibit(failure: Failure, subject: Subject) -> Exhibit:
    data, problem, batches = subject.data, subject.problem, (failure.clean, failure.changed)
    position, condition = int(failure.clean.position[0]), failure.condition
    # An image of another shape than the others is padded at the bottom and the right.
    own = (slice(None), *map(slice, data.placement(position).placed if data.placement else ()))
    x, changed = (batch.x[0].numpy()[own] for batch in batches)
    both = list(zip(failure.outputs, batches, strict=True))
    (before, truth), (after, moved) = (problem.depict(output[0], batch.y[0], data) for output, batch in both)
    right = bool(problem.correct(failure.outputs[0], failure.clean.y).all())
    title = "Perturbed" if condition.kind == "perturbation" else "Attacked"
    panels = [
        _panel("Original", before, x, data, "better" if right else ""),
        _panel(title, after, changed, data, "worse"),
    ]
    cause = wording.condition_of(condition)
    if condition.kind == "certificate":
        cause = f"counterexample within {wording.budget(condition.norm, condition.level)}"
    exhibit = Exhibit(cause, position, truth.caption, panels)
    if data.kind == "image":
        _add_pictures(exhibit, x, changed, (truth, before, after), data)
        if not failure.clean.y.equal(failure.changed.y):
            exhibit.panels.insert(-2, _panel("Truth, moved", moved, changed, data))
    elif data.kind == "series":
        exhibit.charts += _series(x, changed, title.lower(), data)
    elif data.kind == "table":
        _add_cells(exhibit, x, changed, title, data)
    else:
        _add_texts(exhibit, x, changed)
    if truth.forecast is not None:
        exhibit.charts += _forecasts(truth, before, after, title.lower())
    return exhibit


def _panel(title: str, shown: Depiction, x: np.ndarray, data: Dataset, tone: str = "") -> Panel:
    drawn = data.kind == "image"
    return Panel(
        title,
        shown.caption,
        tone,
        picture(x, data.input_range) if drawn else None,
        None if shown.mask is None else mask_picture(shown.mask[: x.shape[-2], : x.shape[-1]]),
        tuple(sorted(shown.boxes, key=lambda box: -(box.score or 0))[:_MOST_BOXES]),
        tuple(
            Near(picture(one.x, data.input_range, 96) if drawn else None, one.label, one.matches)
            for one in shown.neighbours[:_MOST_NEIGHBOURS]
        ),
    )


def _add_pictures(
    exhibit: Exhibit, x: np.ndarray, changed: np.ndarray, shown: tuple[Depiction, ...], data: Dataset
) -> None:
    """`shown` starts with the truth."""
    if shown[0].mask is not None or shown[0].boxes:
        exhibit.panels.insert(0, _panel("Truth", shown[0], x, data))
    largest = f"up to {np.abs(changed - x).max():.3g}"
    exhibit.panels.append(Panel("Difference", largest, picture=signed_picture(changed - x)))
    present = {int(n) for each in shown if each.mask is not None for n in np.unique(each.mask)}
    names = dict(enumerate(data.classes))
    coloured = [(names.get(n, f"class {n}"), colour) for n in sorted(present) if (colour := class_colour(n))]
    exhibit.key = dict(coloured[:_MOST_CLASSES])


def _series(x: np.ndarray, changed: np.ndarray, word: str, data: Dataset) -> Iterator[Chart]:
    """The channels that changed the most for their own spread."""
    moved, names = np.abs(changed - x).max(1), input_names(data)
    chosen = np.argsort(-moved / (x.std(1) + 1e-12))[: min(_MOST_CHANNELS, int((moved != 0).sum()))]
    for n in chosen:
        lines = [Line.through(word, changed[n], "attack"), Line.through("original", x[n], "c0")]
        yield Chart(f"Input: {wording.short(names[n])}", "step", "", lines, ticks="whole")
    for n in chosen[:1]:
        lines = [Line.through("difference", changed[n] - x[n], "neutral")]
        yield Chart(f"Difference in {wording.short(names[n])}", "step", "", lines, ticks="whole", reach=(0,))


def _forecasts(truth: Depiction, before: Depiction, after: Depiction, word: str) -> Iterator[Chart]:
    assert truth.forecast is not None and before.forecast is not None and after.forecast is not None
    sides = (
        ("truth", truth.forecast, "neutral"),
        ("original", before.forecast, "c0"),
        (word, after.forecast, "attack"),
    )
    for n in np.argsort(-np.abs(after.forecast - before.forecast).max(1))[:_MOST_CHANNELS]:
        lines = [Line.through(name, values[n], colour, first=1) for name, values, colour in sides]
        name = wording.short(truth.channels[n]) if truth.channels else f"output {n}"
        yield Chart(f"Forecast of {name}", "steps ahead", "", lines, ticks="whole")


def _add_cells(exhibit: Exhibit, x: np.ndarray, changed: np.ndarray, title: str, data: Dataset) -> None:
    """The columns that changed, under the user's own names and categories."""
    names = [feature.column for feature in data.features] or input_names(data)
    columns = list(dict.fromkeys(names[n] for n in np.flatnonzero(x != changed)))
    for column in columns[:_MOST_CELLS]:
        places = [n for n, name in enumerate(names) if name == column]
        features = [data.features[n] for n in places] if data.features else []
        old, new = (_cell(values[places], features) for values in (x, changed))
        named = any(feature.categories for feature in features)
        difference = "" if named else wording.number(changed[places[0]] - x[places[0]], "+")
        exhibit.cells.append({"Column": column, "Original": old, title: new, "Difference": difference})
    hidden = f" The first {_MOST_CELLS} are shown." if len(columns) > _MOST_CELLS else ""
    exhibit.note = f"{len(columns):,} of {wording.counted(len(set(names)), 'column')} changed.{hidden}"


def _cell(values: np.ndarray, features: list[Feature]) -> str:
    if features and features[0].kind == "one_hot":
        return features[values.argmax()].categories[0] if values.max() > 0.5 else "(none)"
    categories = dict(enumerate(features[0].categories if features else ()))
    return categories.get(values[0].item(), f"{values[0]:.7g}")


def _add_texts(exhibit: Exhibit, x: np.ndarray, changed: np.ndarray) -> None:
    texts = decode(np.stack([x, changed]))
    # Without its shortcut for common characters the matcher is exact, but takes quadratic time.
    edits = SequenceMatcher(None, texts[0], texts[1], autojunk=len(texts[0]) > 1000).get_opcodes()
    for side, text in enumerate(texts):
        spans = [(text[ends[2 * side] : ends[2 * side + 1]], edit != "equal") for edit, *ends in edits]
        kept = [(_elided(piece), differs) for piece, differs in spans[: 2 * _MOST_CHANGES]]
        kept += [(" …", False)] * (len(spans) > 2 * _MOST_CHANGES)
        exhibit.panels[side] = replace(exhibit.panels[side], spans=tuple(kept))


def _elided(piece: str) -> str:
    return piece if len(piece) <= 3 * _CONTEXT else f"{piece[:_CONTEXT]} … {piece[-_CONTEXT:]}"
