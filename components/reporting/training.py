"""What `improve` did: the models before and after, the trade-off, and the training curves."""

from collections.abc import Iterator
from typing import NamedTuple

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.comparison.difference import Difference
from proofmark.components.reporting import wording
from proofmark.components.reporting.charts import Chart, Line
from proofmark.components.reporting.curves import overlaid
from proofmark.components.reporting.material import Material
from proofmark.components.studies.study import is_share
from proofmark.components.training.history import History
from proofmark.components.training.improvement import Contender

_MOST_ROWS, _MOST_CURVES = 60, 12
_ACCURACIES = {
    "clean_accuracy": "clean",
    "one_step_accuracy": "under a one-step attack",
    "validation_accuracy": "under its own attack or disturbance",
}


class Row(NamedTuple):
    condition: str
    cells: list[tuple[Measurement | None, Difference | None]]
    """For each model: its figure, and the change from the model before."""


class Comparison(NamedTuple):
    models: list[Contender]
    rows: list[Row]
    trade_off: Chart | None
    curves: list[Chart]


def _place(one: Measurement | Difference) -> tuple[object, ...]:
    return one.kind, one.method, one.norm, one.level, one.metric


def comparison(material: Material, focus: Measurement | None) -> Comparison | None:
    """`focus` is the condition that the trade-off is drawn for."""
    made = material.result.improvement
    models = [*filter(None, (made.before, *made.after))] if made else []
    if len(models) < 2:
        return None
    figures = [{_place(one): one for one in model.figures} for model in models]
    changes = [{_place(one): one for one in model.changes} for model in models]
    shown = [
        one
        for one in models[-1].figures
        if one.metric == material.metric and (one.kind != "attack" or one.method == "worst")
    ]
    rows = [
        Row(
            wording.condition_of(one),
            [
                (own.get(_place(one)), change.get(_place(one)))
                for own, change in zip(figures, changes, strict=True)
            ],
        )
        for one in shown[:_MOST_ROWS]
    ]
    curves = overlaid({model.name: model.figures for model in models}, [material.metric])
    trade_off = _trade_off(models, material.clean, focus) if material.clean and focus else None
    return Comparison(models, rows, trade_off, curves[:_MOST_CURVES])


def _trade_off(models: list[Contender], clean: Measurement, focus: Measurement) -> Chart:
    lines = []
    for model in models:
        own = {_place(one): one.value for one in model.figures}
        point = (own.get(_place(clean), float("nan")), own.get(_place(focus), float("nan")))
        tip = " and ".join(wording.figure(value, clean.metric) for value in point)
        lines.append(Line(model.name, [point], "points", tips=[f"{model.name}: {tip}"]))
    metric, share = wording.spoken(clean.metric), is_share(clean.metric)
    corner = "top right" if wording.higher_is_better(clean.metric) else "bottom left"
    return Chart(
        "The trade-off",
        f"clean {metric}",
        f"{metric} under {wording.condition_of(focus)}",
        lines,
        share,
        "percent" if share else "round",
        # Zoomed in any closer than the intervals, noise would look like a price.
        breadth=tuple(
            end for model in models for one in model.figures if _place(one) == _place(clean) for end in one.ci
        ),
        note=f"A dot for each model. The {corner} is best.",
    )


def outcome(material: Material, focus: Measurement | None) -> str:
    """The chosen model beside the one before, in a sentence or two."""
    made = material.result.improvement
    if made is None or made.before is None or material.clean is None:
        return ""
    changes = {_place(one): one for model in made.after if model.name == made.chosen for one in model.changes}
    found = [changes[_place(one)] for one in (focus, material.clean) if one and _place(one) in changes]
    metric = wording.spoken(material.metric)
    told = [_told(one, "it" if number else metric) for number, one in enumerate(found)]
    return (
        " ".join([f"The model is “{made.chosen}”, compared with “{made.before.name}”.", *told])
        if told
        else ""
    )


def _told(change: Difference, subject: str) -> str:
    where = f"{'On' if change.kind == 'clean' else 'Under'} {wording.condition_of(change)}"
    first, second = (wording.figure(value, change.metric) for value in (change.first, change.second))
    if change.first == change.second:
        return f"{where}, {subject} stays at {first}."
    return (
        f"{where}, {subject} goes from {first} to {second}{'' if change.better else ', which may be noise'}."
    )


def training_charts(material: Material) -> Iterator[Chart]:
    made, own = material.result.improvement, material.result.training
    models = (
        {model.name: model.training for model in filter(None, (*made.after, made.before))} if made else {}
    )
    for name, history in (models or {own.method if own else "": own}).items():
        if history and history.epochs:
            yield _epochs(
                f"Loss of “{name}”", "loss", history, {"loss": "training", "validation_loss": "validation"}
            )
            if history.epochs[-1].validation_accuracy is not None:
                yield _epochs(f"Validation accuracy of “{name}”", "accuracy", history, _ACCURACIES)


def _epochs(title: str, up: str, history: History, fields: dict[str, str]) -> Chart:
    lines = []
    for field, name in fields.items():
        points = [(one.epoch, value) for one in history.epochs if (value := getattr(one, field)) is not None]
        lines += [Line(name, points, "curve" if len(points) > 1 else "points")] * bool(points)
    kept = (history.kept_epoch, f"epoch {history.kept_epoch} was kept")
    return Chart(title, "epoch", up, lines, is_share(up), "whole", (0,), mark=kept)
