"""Check a model and its data against each other, and say what was found."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Batch, Dataset
from proofmark.components.errors import InputError
from proofmark.components.intake import mistakes
from proofmark.components.intake.column_order import refuse_other_order
from proofmark.components.intake.findings import Findings
from proofmark.components.intake.forecasts import with_targets
from proofmark.components.intake.layout import find_adapter, input_facts
from proofmark.components.intake.structured import check_structured, structured_problem
from proofmark.components.intake.targets import align_targets, find_output
from proofmark.components.models.agreement import gap, same
from proofmark.components.models.conversion import Conversion, answers
from proofmark.components.models.guards import listed
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import Source
from proofmark.components.models.text import taking_sentences
from proofmark.components.problems.classification import Classification
from proofmark.components.problems.regression import Regression
from proofmark.components.settings import ProblemKind
from proofmark.components.subject import Subject

_PROBE_VALUES = 2**20
_FEW = 4
_OF_NUMBERS = ("Model input", "Normalisation", "Input range")


def check_formats(
    source: Source,
    settings: ModelSettings,
    data: Dataset,
    *,
    problem: ProblemKind | None,
    tolerance: float | None,
    device: str,
) -> tuple[Subject, Findings]:
    rows, source = _probe_rows(data), taking_sentences(source, data, device)
    x = data.batch(rows).x
    source, few = source.reading(data.features).taking(x.amin(0).numpy(), x.amax(0).numpy()), x[:_FEW].clone()
    if structured := structured_problem(source, settings, data, problem, few):
        return check_structured(structured, source, settings, data, tolerance, device)
    adapter = find_adapter(source, settings, data, few)
    first = answers(source, adapter, few)
    random = not all(same(answers(source, adapter, few), first) for _ in range(2))
    output = find_output(source, adapter, settings, data, problem, few)
    conversion = Conversion(source, adapter, output, few, random)
    metrics = ("accuracy", "stability") if data.kind == "text" else ("accuracy",)
    subject = Subject(
        conversion.model(),
        data,
        Regression(tolerance) if output == "values" else Classification(metrics),
        device,
    )
    subject = replace(subject, data=align_targets(subject, settings.classes or source.signature.classes, few))
    subject = with_targets(subject, source, adapter, few)
    probe = subject.data.batch(rows)
    scores = subject.model.scores(probe.x)
    if scores.isnan().any(1).all():
        raise InputError("The model answers NaN to every sample. Check its weights and model.normalize.")
    refuse_other_order(subject, probe)
    facts = _model_facts(conversion, first.shape[1]) | _data_facts(subject, probe, scores)
    if data.kind == "text":
        facts = {label: fact for label, fact in facts.items() if label not in _OF_NUMBERS} | {"Data": "text"}
    warnings = [*subject.data.warnings, *_warnings(conversion, subject.data, probe, scores)]
    return subject, Findings(facts=facts, warnings=warnings)


def _probe_rows(data: Dataset) -> np.ndarray:
    """Drawn at random, since evenly spaced rows can fall in step with the classes."""
    count = min(len(data), max(24, min(200, _PROBE_VALUES // prod(data.shape))))
    return np.random.default_rng(0).choice(len(data), count, replace=False)


def _model_facts(conversion: Conversion, outputs: int) -> dict[str, str]:
    source, adapter = conversion.source, conversion.adapter
    facts = input_facts(source, adapter)
    facts["Output"] = f"{outputs} {conversion.output.replace('_', '-')}"
    if outputs == 1:
        facts["Output"] = {
            "values": "1 value",
            "logits": "a single logit: class 1 above 0",
            "probabilities": "a single probability: class 1 above 0.5",
            "log_probabilities": "a single log-probability: class 1 above log 0.5",
        }[conversion.output]
    if source.signature.operators:
        facts["Operators"] = listed(source.signature.operators, 30)
    return facts


def _data_facts(subject: Subject, probe: Batch, scores: Tensor) -> dict[str, str]:
    data, count = subject.data, len(scores)
    span = "[{:g}, {:g}]".format(*data.input_range) if data.input_range else "not declared"
    facts = {
        "Data": f"{data.kind}, shape {data.shape}",
        **data.facts,
        "Input range": f"{span}; values seen from {probe.x.min():.4g} to {probe.x.max():.4g}",
        "Problem": subject.problem.kind,
    }
    if data.classes:
        facts["Classes"] = f"{len(data.classes)}: {listed(data.classes)}"
    if data.labels == "predicted":
        return facts | {"Labels": "none: the model's clean predictions stand in"}
    if not data.classes:
        return facts | {"Clean error": f"{(scores - probe.y).abs().mean():.4g} (MAE) on {count} samples"}
    right = int(subject.problem.correct(scores, probe.y).sum())
    return facts | {"Clean accuracy": f"{right / count:.1%} ({right} of {count} samples)"}


def _warnings(conversion: Conversion, data: Dataset, probe: Batch, scores: Tensor) -> Iterator[str]:
    if conversion.random:
        yield "The model's answers are random: two calls on one input differ. Is dropout or noise left on?"
    elif _depends_on_batch(conversion):
        yield (
            "A sample's answer depends on the others in its batch, so results vary with the batch size. "
            "Export the model in evaluation mode, and check the axis of its softmax."
        )
    if broken := int(scores.isnan().any(1).sum()):
        yield f"The model answers NaN to {broken} of {len(scores)} clean samples. These count as wrong."
    yield from mistakes.range_mistakes(data, probe.x)
    if data.labels == "predicted":
        yield (
            "The data has no labels, so every figure measures agreement with the model's own clean "
            "predictions. That is stability, not accuracy."
        )
    elif data.classes:
        yield from mistakes.classification_mistakes(conversion, data, probe, scores.argmax(1))
    else:
        yield from mistakes.regression_mistakes(scores, probe.y)


def _depends_on_batch(conversion: Conversion) -> bool:
    source, adapter, x = conversion.source, conversion.adapter, conversion.samples
    alone = torch.cat([answers(source, adapter, row) for row in x.split(1)])
    difference, allowed = gap(alone, answers(source, adapter, x))
    return difference > 10 * allowed
