"""Measurements as lines: a metric against a budget or a level."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.grouping import grouped
from proofmark.components.reporting import wording
from proofmark.components.reporting.charts import COLOURS, Chart, Line
from proofmark.components.studies.study import Plot, is_share

_MOST_BANDS = 2
_STEPS = 160


def badness(one: Measurement) -> float:
    """Sorts figures of one metric from the best to the worst. An undefined one is the worst."""
    if np.isnan(one.value):
        return np.inf
    return -one.value if wording.higher_is_better(one.metric) else one.value


def line_of(
    name: str, measured: Sequence[Measurement], clean: Iterable[Measurement] = (), **looks: Any
) -> Line:
    """Figures of one metric by level, starting from its clean figure unless level 0 was measured."""
    ordered = sorted(measured, key=lambda one: one.level or 0)
    if ordered[0].level:
        ordered[:0] = [one for one in clean if one.metric == ordered[0].metric][:1]
    tips = [
        f"{wording.condition_of(one)}: {wording.figure(one.value, one.metric)} ({wording.interval(one)})"
        for one in ordered
    ]
    points = [(one.level or 0, one.value) for one in ordered]
    return replace(Line(name, points, band=[one.ci for one in ordered], tips=tips), **looks)


def level_chart(title: str, like: Measurement, lines: Sequence[Line], **rest: Any) -> Chart:
    """With the axes that suit the measurement `like`."""
    across = f"{wording.norm_name(like.norm)} budget" if like.norm else "level"
    if len(lines) > _MOST_BANDS:
        lines = [replace(line, band=()) for line in lines]
    rest.setdefault("reach", (0,))
    return Chart(title, across, wording.spoken(like.metric), lines, is_share(like.metric), "levels", **rest)


def overlaid(models: Mapping[str, Sequence[Measurement]], metrics: Sequence[str] = ()) -> list[Chart]:
    """A chart for each attacked norm, certificate and perturbation, with a line for each model.

    Each model's figures include its clean ones. A model has the same colour in every chart.
    """
    panels: dict[tuple[str, str], list[tuple[Measurement, Line]]] = defaultdict(list)
    for number, (name, figures) in enumerate(models.items()):
        clean = [one for one in figures if one.kind == "clean"]
        shown = (one for one in figures if _has_curve(one) and one.metric in (metrics or (one.metric,)))
        for key, measured in grouped(shown, lambda one: (_subject(one), one.metric)).items():
            line = line_of(name, measured, clean, colour=f"c{number % COLOURS}")
            panels[key].append((measured[0], line))
    return [
        level_chart(title, found[0][0], [line for _, line in found]) for (title, _), found in panels.items()
    ]


def _has_curve(one: Measurement) -> bool:
    drawn = one.kind in ("perturbation", "certificate") or one.method == "worst"
    return drawn and one.level is not None and not one.group


def _subject(one: Measurement) -> str:
    if one.kind == "perturbation":
        return wording.spoken(one.method)
    claim = "proven by" if one.alpha is None else "probabilistic, for the smoothed model:"
    what = "under attack" if one.kind == "attack" else f"{claim} {one.method}"
    return f"{what}, {wording.norm_name(one.norm)}"


def survival(name: str, radii: np.ndarray, reach: float, colour: str = "", proven: bool = False) -> Line:
    """The share of samples that hold at each distance up to `reach`.

    A sample holds at its proven radius, and no longer at the distance of its breaking input.
    """
    distances = np.linspace(0, reach, _STEPS + 1)
    lost = np.searchsorted(np.sort(radii), distances, "left" if proven else "right")
    lost[0] = (radii <= 0).sum()
    points = zip(distances.tolist(), (1 - lost / len(radii)).tolist(), strict=True)
    return Line(name, list(points), "curve", colour)


def study_chart(plot: Plot) -> Chart:
    style: Any = "measured" if plot.style == "lines" else "points"
    lines = [
        Line(name, points, "dashed", "neutral")
        if name == "ideal"
        else Line(name, points, style, f"c{n % COLOURS}")
        for n, (name, points) in enumerate(sorted(plot.series.items(), key=lambda pair: pair[0] == "ideal"))
    ]
    share = is_share(plot.up) and all(0 <= y <= 1 for line in lines for _, y in line.points)
    ticks: Any = "share" if plot.across == "confidence" else "round"
    return Chart(plot.title, plot.across, wording.spoken(plot.up), lines, share, ticks)
