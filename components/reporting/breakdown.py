"""Figures side by side: disturbances by their impact, and subgroups, classes and horizons by their results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.grouping import grouped
from proofmark.components.reporting import wording
from proofmark.components.reporting.charts import Bar, Bars, Chart, Line
from proofmark.components.reporting.curves import badness, level_chart, line_of
from proofmark.components.reporting.material import Material
from proofmark.components.studies.study import is_share

_MOST_BARS, _MOST_GROUPS, _MOST_GROUPINGS, _MOST_CURVES, _MOST_LINES = 40, 12, 12, 48, 6


def bar(label: str, one: Measurement, **rest: Any) -> Bar:
    return Bar(label, one.value, wording.figure(one.value, one.metric), one.ci, **rest)


def beyond_noise(one: Measurement) -> bool:
    """Whether it is worse than on the clean data. An undefined drop is not ruled out."""
    return one.drop is not None and not one.drop.absolute_ci[0] <= 0


def _change(one: Measurement) -> str:
    if one.drop is None:
        return ""
    change = wording.amount(one.value - one.drop.baseline, one.metric, "+")
    return change if beyond_noise(one) or one.drop.absolute_ci[1] < 0 else f"{change}, may be noise"


def against_clean(title: str, rows: Sequence[Bar], clean: Measurement, most: int, note: str = "") -> Bars:
    hidden = f" The worst {most} of {len(rows):,} are shown." if len(rows) > most else ""
    return Bars(title, rows[:most], is_share(clean.metric), clean.value, note=(note + hidden).strip())


def rankings(material: Material) -> Iterator[Bars]:
    if (clean := material.clean) is None:
        return
    metric, value = wording.spoken(clean.metric), wording.figure(clean.value, clean.metric)
    note = f"The dashed line is the clean {metric}, {value}. Black lines are 95% intervals."
    if rows := [
        bar(
            wording.spoken(one.method),
            one,
            detail=f"at level {wording.budget(None, one.level)}",
            aside=_change(one),
        )
        for one in material.ranking
    ]:
        yield against_clean(f"{metric} at each one's most harmful level", rows, clean, _MOST_BARS, note)
    if rows := [
        bar(wording.spoken(one.group[0]), one, aside=_change(one), colour="c3")
        for one in material.combinations
    ]:
        yield against_clean(f"{metric} under several at once", rows, clean, _MOST_GROUPS)


def degradation(material: Material, metrics: Sequence[str]) -> list[Chart]:
    """In the ranking's order. The charts of one metric share their scale."""
    charts = []
    for metric in metrics:
        measured = material.measured("perturbation", metric)
        swept, reach = grouped(measured, lambda one: one.method), (0, *(one.ci[1] for one in measured))
        for method in [one.method for one in material.ranking if one.method in swept]:
            line = line_of(method, swept[method], material.result.baseline)
            charts.append(level_chart(wording.spoken(method), swept[method][0], [line], reach=reach))
    return charts[:_MOST_CURVES]


def group_name(one: Measurement) -> str:
    return " × ".join(one.group)


def groups(measured: Sequence[Measurement], clean: Measurement) -> list[Bars]:
    """For each grouping: every group's clean figure, the worst first, and the disturbance that harms it most."""
    found = []
    for by, own in list(grouped(measured, lambda one: one.by).items())[:_MOST_GROUPINGS]:
        ranked = sorted((one for one in own if one.kind == "clean"), key=badness, reverse=True)
        swept = grouped(
            (one for one in own if one.kind == "perturbation" or one.method == "worst"), lambda one: one.group
        )
        rows = [
            bar(
                group_name(one),
                one,
                detail=wording.counted(one.n, "sample"),
                aside=_hardest(swept.get(one.group, [])),
                colour="neutral" if one.small else "c0",
            )
            for one in ranked
        ]
        if rows:
            title = f"Clean {wording.spoken(own[0].metric)} by {wording.short(' × '.join(by))}"
            note = "Grey ones have too few samples to say much." * any(
                one.small for one in ranked[:_MOST_GROUPS]
            )
            found.append(against_clean(title, rows, clean, _MOST_GROUPS, note))
    return found


def _hardest(swept: list[Measurement]) -> str:
    """Under a natural disturbance if any was tested: the largest budget tends to flatten every group alike."""
    one = max(swept, key=lambda one: (one.kind == "perturbation", badness(one)), default=None)
    return f"{wording.bounded(one)} under {wording.condition_of(one)}" if one else ""


def subgroups(material: Material) -> list[Bars]:
    own = [one for one in material.result.subgroups if one.metric == material.metric and not _is_horizon(one)]
    return groups(own, material.clean) if material.clean else []


def classes(material: Material) -> list[Bars]:
    own = material.result.per_class
    if not own:
        return []
    metric, clean = own[0].metric, {one.metric: one for one in material.result.baseline}
    # The mean of the classes' recalls, weighted by their sizes, is the accuracy.
    overall = clean.get("accuracy" if metric == "recall" else metric)
    found = groups([one for one in own if one.metric == metric], overall or own[0])
    return found if overall else [replace(one, mark=None) for one in found]


def _is_horizon(one: Measurement) -> bool:
    return one.by == ("horizon",) and one.group[0].isdecimal()


def horizons(material: Material) -> list[Chart]:
    """A forecaster's error at each step ahead: clean, and under the most harmful conditions."""
    own = (one for one in material.result.subgroups if one.metric == material.metric and _is_horizon(one))
    steps = grouped(own, lambda one: one.condition)
    attacked = grouped(
        (one for one in material.measured("attack") if one.method == "worst"), lambda one: one.norm
    )
    chosen = [*material.result.baseline[:1], *(own[-1] for own in attacked.values()), *material.ranking]
    lines = [
        Line(wording.condition_of(one), [(int(step.group[0]), step.value) for step in steps[one.condition]])
        for one in chosen[:_MOST_LINES]
        if one.condition in steps
    ]
    metric = wording.spoken(material.metric)
    chart = Chart(
        f"{metric} by horizon", "steps ahead", metric, lines, is_share(material.metric), "whole", (0,)
    )
    return [chart] if lines else []
