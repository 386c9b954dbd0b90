"""Certificates: for each sample and budget, proven, broken or open."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf, nan
from time import perf_counter
from typing import cast

import numpy as np
import torch
from torch import Tensor

from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Batch
from proofmark.components.errors import Unsupported
from proofmark.components.problems.regression import Regression
from proofmark.components.progress import progress
from proofmark.components.settings import format_level
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain, Threat
from proofmark.components.verification.bounds.zonotopes import relevance
from proofmark.components.verification.cores import cores_for
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.fidelity import PROBABILITY_TIE, cushion, probes
from proofmark.components.verification.graph.importer import import_onnx
from proofmark.components.verification.pixels import certify_pixels, graph_of_leads
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.ranges import output_range
from proofmark.components.verification.samples import Sample, Setting


@dataclass
class _Budget:
    """The results at one budget, as they gather."""

    eps: float
    condition: Condition
    arrays: defaultdict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    seconds: list[float] = field(default_factory=list)


def certify(question: Certificate, subject: Subject, domain: Domain) -> list[Condition]:
    """One condition for each budget, ascending."""
    return certify_rows(question, setting_for(question, subject, domain))


@torch.no_grad()
def setting_for(question: Certificate, subject: Subject, domain: Domain) -> Setting:
    if subject.model.random:
        raise Unsupported("The model's answers are random, so nothing can be proven about them.")
    by_pixel = subject.problem.kind == "segmentation"
    graph = graph_of_leads(question, subject) if by_pixel else subject.model.graph()
    network = import_onnx(graph, (1, *subject.data.shape), subject.device).network
    setting = Setting(subject, network, question.verifier, question.norm, domain)
    if not by_pixel:
        setting.verifier.prepare(network.inputs if domain.scale is None else int((domain.scale > 0).sum()))
    return setting


@torch.no_grad()
def certify_rows(question: Certificate, setting: Setting, rows: slice = slice(None)) -> list[Condition]:
    if setting.subject.problem.kind == "segmentation":
        return certify_pixels(question, setting, rows)
    subject, data = setting.subject, setting.subject.data.subset(rows)
    budgets = [
        _Budget(eps, Condition("certificate", question.method, question.norm, eps)) for eps in question.eps
    ]
    with cores_for(setting.network), progress(f"Certifying with {question.method}", len(data)) as advance:
        for batch in data.batches(64):
            samples, outputs = _samples(setting, batch, question.eps[-1])
            for sample in samples:
                _examine(question, sample, budgets)
                advance(1)
            for budget in budgets:
                _record(question, subject, budget, batch, outputs, samples)
    for budget in budgets:
        _finish(question, budget)
        if isinstance(subject.problem, Regression) and subject.problem.tolerance is None:
            budget.condition.notes.append(
                "There is no tolerance, so the errors are the result, not the verdicts."
            )
    return [budget.condition for budget in budgets]


def _samples(setting: Setting, batch: Batch, eps: float) -> tuple[list[Sample], Tensor]:
    model, samples = setting.subject.model, []
    outputs = setting.subject.judge.outputs(batch.x)
    lower, upper = Threat(setting.norm, eps, setting.domain).box(batch.x)
    for row, position in enumerate(batch.position.tolist()):
        rows = slice(row, row + 1)
        points = torch.cat([batch.x[rows], probes(lower[rows], upper[rows]).float()])
        ours = setting.network(points.flatten(1).to(setting.subject.device, torch.float64))
        room = cushion(ours, model.graph_scores(points))
        room += 0.0 if model.before_activation is None else PROBABILITY_TIE
        samples.append(Sample(setting, position, batch.x[rows], batch.y[rows], outputs[rows], room))
    return samples, outputs


def _examine(question: Certificate, sample: Sample, budgets: list[_Budget]) -> None:
    graded = sample.setting.subject.problem.graded
    for budget in budgets:
        began, deadline = perf_counter(), Deadline.after(question.timeout)
        if question.relevance:
            _add_relevance(sample, budget, deadline.share(0.25))
        if graded or question.dominance:
            alone = sample.verdict(budget.eps) != "open"
            _add_range(question, sample, budget, deadline.share(1.0 if alone else 0.5))
        sample.examine(budget.eps, deadline)
        if question.radius and budget is budgets[-1]:
            sample.narrow(budget.eps, question.radius_steps, Deadline.after(question.timeout))
        budget.seconds.append(perf_counter() - began)
        budget.condition.seconds += budget.seconds[-1]


def _add_range(question: Certificate, sample: Sample, budget: _Budget, deadline: Deadline) -> None:
    setting, region = sample.setting, sample.region(budget.eps)
    lower, upper = output_range(setting.verifier, setting.network, region, deadline, question.precision)
    room = sample.cushion + 2.0**-22 * lower.abs().maximum(upper.abs())
    budget.arrays["output_lower"].append((lower - room).nan_to_num(-inf, -inf, -inf).numpy(force=True))
    budget.arrays["output_upper"].append((upper + room).nan_to_num(inf, inf, inf).numpy(force=True))


def _add_relevance(sample: Sample, budget: _Budget, deadline: Deadline) -> None:
    """To the predicted class's score, or a regressor's first output."""
    setting = sample.setting
    weights = torch.zeros_like(sample.cushion)[None]
    weights[0, 0 if setting.subject.problem.graded else sample.outputs.argmax()] = 1.0
    values = relevance(setting.network, sample.region(budget.eps), weights, deadline)
    budget.arrays["relevance"].append(values.float().reshape(sample.x.shape[1:]).numpy(force=True))


def _record(
    question: Certificate,
    subject: Subject,
    budget: _Budget,
    batch: Batch,
    outputs: Tensor,
    samples: list[Sample],
) -> None:
    verdicts = np.array([sample.verdict(budget.eps) for sample in samples])
    columns = subject.problem.columns(outputs, batch.y)
    columns |= {"correct": columns["correct"] & (verdicts == "proven"), "verdict": verdicts}
    columns["seconds"] = np.array(budget.seconds[-len(samples) :])
    if question.radius:
        columns["proven_radius"] = np.array([max(sample.proven, 0.0) for sample in samples])
        columns["broken_radius"] = np.array(
            [sample.broken if sample.broken < inf else nan for sample in samples]
        )
    if subject.problem.graded:
        lower, upper = (
            np.stack(budget.arrays[end][-len(samples) :]) for end in ("output_lower", "output_upper")
        )
        error = np.maximum(upper - batch.y.numpy(), batch.y.numpy() - lower)
        columns |= cast(Regression, subject.problem).error_columns(error)
        columns |= {"output_lower": lower[:, 0], "output_upper": upper[:, 0]}
    budget.condition.add_rows(batch.position, columns)
    for sample in samples:
        if sample.witness is not None and sample.verdict(budget.eps) == "broken":
            budget.condition.add_examples(np.array([sample.position]), sample.witness.numpy())


def _finish(question: Certificate, budget: _Budget) -> None:
    condition, arrays = budget.condition, {name: np.stack(parts) for name, parts in budget.arrays.items()}
    if question.dominance:
        lower, upper = arrays["output_lower"], arrays["output_upper"]
        leader = lower.argmax(1)
        rivals = np.where(np.arange(lower.shape[1]) == leader[:, None], -inf, upper)
        arrays["dominant"] = np.where(lower.max(1) > rivals.max(1), leader, -1)
    if arrays:
        condition.arrays = {"index": condition.rows["index"].to_numpy(), **arrays}
    if left := int((condition.rows["verdict"] == "open").sum()):
        condition.notes.append(
            f"Within {format_level(budget.eps)}, {left} of {len(condition.rows)} samples are neither proven "
            "nor broken. They do not count as correct."
        )
