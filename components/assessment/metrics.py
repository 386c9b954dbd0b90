"""Metrics: each is a view of one column of the per-sample table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ConfigDict

from proofmark.components.assessment.intervals import bootstrap, wilson

if TYPE_CHECKING:
    from proofmark.components.attacks.attack import Attack
    from proofmark.components.condition import Condition
    from proofmark.components.problems.problem import Problem


@dataclass(frozen=True)
class Metric:
    column: str
    statistic: Callable[[np.ndarray], float] = np.mean


METRICS = {
    "accuracy": Metric("correct"),
    "mae": Metric("absolute_error"),
    "rmse": Metric("squared_error", lambda squares: np.sqrt(np.mean(squares))),
    "target_rate": Metric("reached_target"),
    "median_distance": Metric("distance", lambda distances: np.median(distances[distances > 0])),
}
SHARES = ("accuracy", "target_rate")


class Measurement(BaseModel):
    """One metric under one condition. An infinite value is stored as the string "Infinity"."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    kind: str
    method: str
    norm: str | None
    level: float | None
    metric: str
    value: float
    ci: tuple[float, float]
    n: int
    seconds: float
    condition: int = 0
    """The `condition` of its rows in `samples.parquet`."""
    examples: str | None = None
    arrays: str | None = None
    verdicts: dict[str, int] | None = None
    """For a certificate: how many samples are proven, broken and open."""


def measure(condition: Condition, metrics: tuple[str, ...]) -> list[Measurement]:
    """The problem's `metrics` under this condition, and those that its method brings."""
    rows = condition.rows
    if condition.kind == "attack" and condition.level is None:
        metrics = ("median_distance",) if (rows["distance"] > 0).any() else ()
    if "reached_target" in rows:
        metrics = (*metrics, "target_rate")
    return [_measure(condition, name) for name in metrics]


def _measure(condition: Condition, name: str) -> Measurement:
    rows, metric = condition.rows, METRICS[name]
    values = rows[metric.column].to_numpy()
    value = float(metric.statistic(values))
    verdicts = None
    if "verdict" in rows:
        verdicts = {word: int((rows["verdict"] == word).sum()) for word in ("proven", "broken", "open")}
    return Measurement(
        kind=condition.kind,
        method=condition.method,
        norm=condition.norm,
        level=condition.level,
        metric=name,
        value=value,
        ci=wilson(value, len(values)) if values.dtype == bool else bootstrap(values, metric.statistic),
        n=len(values),
        seconds=round(condition.seconds, 4),
        verdicts=verdicts,
    )


def metrics_of(problem: Problem, attacks: Sequence[Attack]) -> tuple[str, ...]:
    """Every metric that a run with these attacks reports."""
    brought = {
        "target_rate": any(attack.target is not None for attack in attacks),
        "median_distance": any(not attack.eps for attack in attacks),
    }
    return (*problem.metrics, *(name for name, present in brought.items() if present))
