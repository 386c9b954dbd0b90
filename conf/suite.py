"""The suite that `evaluate` runs when a spec lists no attacks and no perturbations."""

from math import prod
from time import perf_counter
from typing import Any

from proofmark.components.data.dataset import BATCH_VALUES, Dataset
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.selection import Selector
from proofmark.components.subject import Subject
from proofmark.conf.spec import Spec

TARGET_SECONDS = 120
PASSES_PER_SAMPLE, PASSES_PER_SENTENCE = 4000, 200
"""Roughly what the suite costs, in forward passes."""
FEWEST_SAMPLES, MOST_SAMPLES = 20, 1000


def with_default_suite(spec: Spec, subject: Subject) -> Spec:
    """The spec with methods that suit the data, and a sample size that ends in minutes."""
    content = spec.model_dump(mode="json", exclude_none=True)
    content["attacks"] = _attacks(subject)
    if subject.data.kind in ("table", "series") and not spec.constraints.budget:
        content["constraints"]["budget"] = _deviations(subject.data)
    content["perturbations"] = _perturbations(spec, subject)
    if (
        spec.data.limit is None
        and spec.data.sample is None
        and (size := _affordable(subject)) < len(subject.data)
    ):
        content["data"]["sample"] = size
    return Spec.model_validate(content)


def _attacks(subject: Subject) -> list[dict[str, Any]]:
    if subject.data.kind == "text":
        return [{"method": "typo_search", "eps": [1, 2]}] if subject.problem.kind == "classification" else []
    budgets = [0.01, 0.03, 0.1, 0.3]
    if subject.data.kind == "image":
        span = Scene(subject.data).span
        budgets = [steps / 255 * span for steps in (1, 2, 4, 8)]
    return [{"method": "strong", "norm": "linf", "eps": budgets}]


def _deviations(data: Dataset) -> dict[str, float]:
    """The unit of each column's or channel's budget. A constant one gets 1, since 0 would freeze it."""
    spread = Scene(data).spread
    deviations = spread.deviation.where(spread.highest > spread.lowest, 1.0).flatten().tolist()
    names = [feature.name for feature in data.features] or map(str, range(len(deviations)))
    return {name: float(f"{value:.3g}") for name, value in zip(names, deviations, strict=True)}


def _perturbations(spec: Spec, subject: Subject) -> list[str]:
    """Each takes its presets, which follow the image size, the input range and each column's deviation."""
    selector = Selector(subject, spec.constraints)
    return [
        name
        for name, method in Perturbation.registered().items()
        if subject.data.kind in method.in_suite and selector.consider(method).usable
    ]


def _affordable(subject: Subject) -> int:
    x = subject.data.batch(slice(max(2, min(16, BATCH_VALUES // prod(subject.data.shape))))).x
    started = perf_counter()
    subject.judge.outputs(x)
    passes = PASSES_PER_SENTENCE if subject.data.kind == "text" else PASSES_PER_SAMPLE
    seconds_each = passes * (perf_counter() - started) / len(x)
    return min(MOST_SAMPLES, max(FEWEST_SAMPLES, int(float(f"{TARGET_SECONDS / seconds_each:.1g}"))))
