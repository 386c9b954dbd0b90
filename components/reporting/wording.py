"""Figures as the report and the terminal show them."""

from math import ceil, floor, isfinite

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.settings import format_level
from proofmark.components.studies.study import Cell, is_share

_BAD_WHEN_HIGH = ("_gap", "_fpr95", "error_rate", "target_rate")


def figure(value: float, metric: str, upwards: bool | None = None) -> str:
    if not (is_share(metric) and isfinite(value)):
        return f"{value:.4g}"
    # Rounded towards the bad side, so that one failure in ten thousand never reads as none.
    upwards = metric.endswith(_BAD_WHEN_HIGH) if upwards is None else upwards
    tenths = ceil(value * 1000 - 1e-9) if upwards else floor(value * 1000 + 1e-9)
    return f"{tenths / 10:.1f}%"


def row(one: Measurement) -> dict[str, str]:
    """A measurement as table cells, by heading."""
    level = None if one.level is None else format_level(one.level)
    low, high = figure(one.ci[0], one.metric, False), figure(one.ci[1], one.metric, True)
    return {
        "Method": f"{one.method} (certified)" if one.kind == "certificate" else one.method,
        "Level": " ".join(filter(None, (one.norm, level))),
        "Metric": one.metric,
        "Value": figure(one.value, one.metric),
        "95% interval": f"{low} to {high}".replace("% to ", "–"),
        "n": str(one.n),
    }


def drop(one: Measurement) -> str:
    """How much worse than on the clean data: in points or the metric's unit, then in percent."""
    if one.drop is None:
        return ""
    absolute = f"{100 * one.drop.absolute:.1f} points" if is_share(one.metric) else f"{one.drop.absolute:.4g}"
    return f"{absolute} ({one.drop.relative:.1%})" if isfinite(one.drop.relative) else absolute


def detailed_rows(measurements: list[Measurement]) -> list[dict[str, str]]:
    """With each one's subgroup, drop and repeats, and without the columns that none of them fills."""
    rows = [
        {"Of": _about(one)}
        | row(one)
        | {"Drop": drop(one), "Repeats": ", ".join(figure(each, one.metric) for each in one.repeats or ())}
        | {"Proven / broken / open": " / ".join(map(str, (one.verdicts or {}).values()))}
        for one in measurements
    ]
    filled = {heading for cells in rows for heading, text in cells.items() if text}
    return [{heading: text for heading, text in cells.items() if heading in filled} for cells in rows]


def _about(one: Measurement) -> str:
    parts = map(": ".join, zip(one.by, one.group, strict=True)) if one.by else one.group
    return ", ".join(parts) + (" (few samples)" if one.small else "")


def cell(value: Cell) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
