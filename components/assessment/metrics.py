"""Measurements: one metric under one condition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ConfigDict

from proofmark.components.assessment.estimates import Drop, View
from proofmark.components.assessment.metric import Metric, Rows
from proofmark.components.grouping import grouped

if TYPE_CHECKING:
    from proofmark.components.attacks.attack import Attack
    from proofmark.components.condition import Condition
    from proofmark.components.problems.problem import Problem

BROUGHT_BY_ATTACKS = ("target_rate", "median_distance", "abstention_rate", "stable_pixels")
WORST = "worst"
GAP = "_gap"
"""After a metric's name: the best subgroup's lead over the worst."""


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
    taken_from: int | None = None
    """For `worst`: the condition whose rows give this figure, if that is worse than its own rows give."""
    examples: str | None = None
    arrays: str | None = None
    verdicts: dict[str, int] | None = None
    """For a certificate: how many samples are proven, broken and open."""
    alpha: float | None = None
    """For a probabilistic certificate, which is no proof: the chance that it is wrong about a sample."""
    repeats: list[float] | None = None
    """The value in each repeat."""
    drop: Drop | None = None
    by: tuple[str, ...] = ()
    """For a subgroup: the columns that define it."""
    group: tuple[str, ...] = ()
    """Their values; or the class, or the part of a study, that it is about."""
    small: bool = False
    """A subgroup with too few samples to say much."""
    idle: bool = False
    """It is no evidence for a requirement: its level changed no input, or it is clean and without labels."""


def named(metric: str | Metric) -> Metric:
    return Metric.named(metric).model_validate({}) if isinstance(metric, str) else metric


def view_of(condition: Condition, units: np.ndarray | None = None, clean: View | None = None) -> View:
    """It shares the resamples of `clean` if it has the same rows."""
    like = clean if clean and np.array_equal(condition.columns["index"], clean.rows["index"]) else None
    return View(Rows(condition.columns), units, condition.kind == "certificate", like)


def measure(
    condition: Condition,
    metrics: Sequence[str | Metric],
    view: View | None = None,
    clean: View | None = None,
) -> list[Measurement]:
    """These `metrics` under this condition, and those that its method brings.

    `view` is the condition's rows, or some of them. `clean` is the same samples undisturbed, for the drop.
    """
    view = view or view_of(condition)
    chosen = [each for each in map(named, metrics) if each.certifiable or condition.kind != "certificate"]
    if condition.kind == "attack" and condition.level is None:
        chosen = [named("median_distance")] if (view.rows["distance"] > 0).any() else []
    if "reached_target" in view.rows:
        chosen.append(named("target_rate"))
    if "stable_share" in view.rows:
        chosen.append(named("stable_pixels"))
    if "abstained" in view.rows:
        chosen.append(named("abstention_rate"))
    return [_measure(condition, metric, view, clean) for metric in chosen]


def _measure(condition: Condition, metric: Metric, view: View, clean: View | None) -> Measurement:
    verdicts = None
    if "verdict" in view.rows:
        verdicts = {word: int((view.rows["verdict"] == word).sum()) for word in ("proven", "broken", "open")}
    compared = condition.kind != "clean" and metric.method not in BROUGHT_BY_ATTACKS
    return Measurement(
        kind=condition.kind,
        method=condition.method,
        norm=condition.norm,
        level=condition.level,
        metric=metric.method,
        value=view.value(metric),
        ci=view.interval(metric),
        n=view.n,
        seconds=round(condition.seconds, 4),
        verdicts=verdicts,
        alpha=condition.alpha,
        idle=condition.idle,
        repeats=view.by_repeat(metric),
        drop=view.drop(metric, clean) if clean and compared else None,
    )


def bounded_by_members(measurements: Sequence[Measurement]) -> list[Measurement]:
    """With no `worst` figure better than that of an attack within its budget, or of no attack at all.

    `worst` takes each sample's worst input, which need not be the worst for a figure that pools the samples.
    """
    members = (
        one for one in measurements if one.kind == "clean" or (one.kind == "attack" and one.level is not None)
    )
    rivals = grouped(members, lambda one: (one.metric, one.by, one.group))
    return [
        _bounded(one, rivals[one.metric, one.by, one.group])
        if (one.kind, one.method) == ("attack", WORST)
        else one
        for one in measurements
    ]


def _bounded(worst: Measurement, rivals: list[Measurement]) -> Measurement:
    sign = 1 if named(worst.metric).higher_is_better else -1
    within = (
        one for one in rivals if one.norm in (None, worst.norm) and (one.level or 0) <= (worst.level or 0)
    )
    member = min((worst, *within), key=lambda one: sign * one.value)
    if member is worst:
        return worst
    figures = {
        "value": member.value,
        "ci": member.ci,
        "drop": member.drop or (worst.drop and worst.drop.floored()),
    }
    return worst.model_copy(update=figures | {"taken_from": member.condition})


def metrics_of(problem: Problem, attacks: Sequence[Attack], listed: Sequence[Metric] = ()) -> tuple[str, ...]:
    """Every metric that a run with these attacks reports."""
    brought = {
        "target_rate": any(attack.target is not None for attack in attacks),
        "median_distance": any(not attack.eps for attack in attacks),
    }
    chosen = [metric.method for metric in listed] or problem.metrics
    return (*chosen, *(name for name, present in brought.items() if present))
