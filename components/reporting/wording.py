"""Figures as the report and the terminal show them."""

from math import floor, isfinite

from proofmark.components.assessment.metrics import SHARES, Measurement
from proofmark.components.settings import format_level


def figure(value: float, metric: str) -> str:
    # Rounded down, so that one failure in ten thousand never reads as 100%.
    return (
        f"{floor(value * 1000 + 1e-9) / 10:.1f}%" if metric in SHARES and isfinite(value) else f"{value:.4g}"
    )


def row(one: Measurement) -> dict[str, str]:
    """A measurement as table cells, by heading."""
    level = None if one.level is None else format_level(one.level)
    return {
        "Method": f"{one.method} (certified)" if one.kind == "certificate" else one.method,
        "Level": " ".join(filter(None, (one.norm, level))),
        "Metric": one.metric,
        "Value": figure(one.value, one.metric),
        "95% interval": " to ".join(figure(end, one.metric) for end in one.ci).replace("% to ", "–"),
        "n": str(one.n),
    }
