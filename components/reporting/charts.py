"""The report's curves, as inline SVG."""

from collections import defaultdict
from collections.abc import Iterator
from io import StringIO
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.reporting.result import Result
from proofmark.components.settings import format_level
from proofmark.components.studies.study import Plot, is_share
from proofmark.components.training.history import History

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
}
_MOST_TICKS = 7


class Chart(NamedTuple):
    title: str
    svg: str


def charts(result: Result) -> list[Chart]:
    with rc_context(_STYLE):  # type: ignore[arg-type]
        return [*_curves(result), *([_training(result.training)] if result.training else [])]


def _curves(result: Result) -> Iterator[Chart]:
    panels: defaultdict[tuple[str, str, str], list[Measurement]] = defaultdict(list)
    for one in result.measurements:
        if one.level is not None:
            across = ("level", one.method) if one.kind == "perturbation" else ("budget", f"{one.norm}")
            panels[*across, one.metric].append(one)
    for (axis, subject, metric), measurements in panels.items():
        axes = _axes(axis, metric)
        _draw(axes, measurements, [one for one in result.baseline if one.metric == metric])
        if is_share(metric):
            axes.set_ylim(0, 1.03)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        yield Chart(
            f"{metric} under {subject}" if axis == "level" else f"{metric} within {subject} budgets",
            _svg(axes),
        )


def _draw(axes: Axes, measurements: list[Measurement], clean: list[Measurement]) -> None:
    lines: defaultdict[str, list[Measurement]] = defaultdict(list)
    for one in sorted(measurements, key=lambda one: one.level or 0):
        lines[f"certified ({one.method})" if one.kind == "certificate" else one.method].append(one)
    if len(lines) == 2 and "worst" in lines:  # The worst of one attack is that attack.
        del lines["worst"]
    for name, line in lines.items():
        points = [*clean, *line]
        levels = [one.level or 0 for one in points]
        style: dict[str, Any] = {"color": "#1f2933", "linewidth": 2.2, "zorder": 3} if name == "worst" else {}
        (drawn,) = axes.plot(
            levels, [one.value for one in points], marker="o", markersize=4, label=name, **style
        )
        if name == "worst" or "worst" not in lines:
            low, high = zip(*(one.ci for one in points), strict=True)
            axes.fill_between(levels, low, high, color=drawn.get_color(), alpha=0.13, linewidth=0)
    ticks = sorted({0.0, *(one.level or 0 for one in measurements)})
    if len(ticks) <= _MOST_TICKS:
        ticks = [
            tick
            for tick, after in zip(ticks, [*ticks[1:], float("inf")], strict=True)
            if after - tick > ticks[-1] / 10 or not tick
        ]
        axes.set_xticks(ticks, [format_level(tick) for tick in ticks])
    axes.legend()


def study_chart(plot: Plot) -> Chart:
    with rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes(plot.across, plot.up)
        style, alpha = ("o-", 1.0) if plot.style == "lines" else (".", 0.6)
        lines = [
            axes.plot(*zip(*points, strict=True), style, alpha=alpha, markersize=4)[0]
            for points in plot.series.values()
        ]
        axes.legend(lines, list(plot.series))
        return Chart(plot.title, _svg(axes))


def _training(history: History) -> Chart:
    axes = _axes("epoch", "loss")
    epochs = [one.epoch for one in history.epochs]
    axes.plot(epochs, [one.loss for one in history.epochs], marker=".", label="training")
    axes.plot(epochs, [one.validation_loss for one in history.epochs], marker=".", label="validation")
    axes.axvline(history.kept_epoch, color="#7b8794", linestyle=":", label="kept")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return Chart(f"{history.method} training", _svg(axes))


def _axes(across: str, up: str) -> Axes:
    figure = Figure(figsize=(5.2, 3.3))
    figure.subplots_adjust(left=0.14, right=0.96, bottom=0.15, top=0.97)
    return figure.add_subplot(xlabel=across, ylabel=up)


def _svg(axes: Axes) -> str:
    text = StringIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
