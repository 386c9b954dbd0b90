"""Certificates: for each sample and budget, proven, broken or open."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf, nan
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Batch
from proofmark.components.problems.regression import Regression
from proofmark.components.progress import progress
from proofmark.components.settings import format_level
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain, Threat
from proofmark.components.verification.bounds.zonotopes import relevance
from proofmark.components.verification.cores import cores_for
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.fidelity import points_around, require_steady, sample_cushions
from proofmark.components.verification.graph.importer import import_onnx
from proofmark.components.verification.pixels import certify_pixels, graph_of_leads
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.ranges import error_bounds, output_range
from proofmark.components.verification.samples import Sample, Setting
from proofmark.components.verification.screening import Screen, batch_size, bounder_for


@dataclass
class _Budget:
    """The results at one budget, as they gather."""

    eps: float
    condition: Condition
    arrays: defaultdict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    seconds: np.ndarray = field(init=False)
    """What each sample of the current batch has taken."""

    @contextmanager
    def charging(self, rows: Tensor, allowed: float) -> Iterator[Deadline]:
        """Work that these samples share, with so many seconds for each."""
        began = perf_counter()
        yield Deadline.after(allowed * len(rows))
        self.seconds[rows.numpy()] += (perf_counter() - began) / len(rows)


def certify(question: Certificate, subject: Subject, domain: Domain) -> list[Condition]:
    """One condition for each budget, ascending."""
    return certify_rows(question, setting_for(question, subject, domain))


@torch.no_grad()
def setting_for(question: Certificate, subject: Subject, domain: Domain) -> Setting:
    require_steady(subject.model)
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
        for batch in data.batches(batch_size(setting)):
            outputs = subject.judge.outputs(batch.x)
            samples = _samples(setting, batch, outputs)
            cushions = _screen(question, Screen(setting, batch, samples), budgets)
            for sample, cushion in zip(samples, cushions, strict=True):
                _examine(question, sample, cushion, budgets)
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


def _samples(setting: Setting, batch: Batch, outputs: Tensor) -> list[Sample]:
    samples = [Sample(setting, batch, row) for row in range(len(batch.x))]
    for row in (~setting.subject.problem.correct(outputs, batch.y)).nonzero()[:, 0].tolist():
        samples[row].break_at(0.0, samples[row].x)
    return samples


def _screen(question: Certificate, screen: Screen, budgets: list[_Budget]) -> Tensor:
    """Settle what the batch can settle together. Gives each sample's cushion, or NaN where none is needed."""
    setting, bounder, allowed = screen.setting, bounder_for(screen.setting), question.timeout / 5
    for budget in budgets:
        budget.seconds = np.zeros(len(screen.samples))
        if len(rows := screen.unbroken_at(budget.eps)):
            with budget.charging(rows, allowed) as deadline:
                screen.attack(rows, budget.eps, deadline)
    ranged = setting.subject.problem.graded or question.dominance
    # Batches bound the broken samples too, since a proof of one would expose a fault of ours.
    beyond = -inf if ranged else 0.0 if bounder or question.radius else budgets[0].eps
    cushions = setting.network.layers[-1].bias.new_full((len(screen.samples), setting.network.outputs), nan)
    if len(rows := screen.unbroken_at(beyond)):
        with budgets[0].charging(rows, allowed):
            points = points_around(
                screen.batch.x[rows], Threat(setting.norm, budgets[-1].eps, setting.domain)
            )
            cushions[rows] = sample_cushions(setting.network, setting.subject.model, points)
    if bounder and len(rows := screen.unbroken_at(0.0)):
        for budget in budgets:
            with budget.charging(rows, allowed) as deadline:
                screen.bound(bounder, rows, budget.eps, cushions, deadline)
    return cushions


def _examine(question: Certificate, sample: Sample, cushion: Tensor, budgets: list[_Budget]) -> None:
    graded = sample.setting.subject.problem.graded
    for budget in budgets:
        began, deadline = perf_counter(), Deadline.after(question.timeout - budget.seconds[sample.row])
        if question.relevance:
            _add_relevance(sample, budget, deadline.share(0.25))
        if graded or question.dominance:
            alone = sample.verdict(budget.eps) != "open"
            _add_range(question, sample, cushion, budget, deadline.share(1.0 if alone else 0.5))
        sample.examine(budget.eps, cushion, deadline)
        if question.radius and budget is budgets[-1]:
            sample.narrow(budget.eps, question.radius_steps, cushion, Deadline.after(question.timeout))
        budget.seconds[sample.row] += perf_counter() - began


def _add_range(
    question: Certificate, sample: Sample, cushion: Tensor, budget: _Budget, deadline: Deadline
) -> None:
    setting, region = sample.setting, sample.region(budget.eps)
    lower, upper = output_range(setting.verifier, setting.network, region, deadline, question.precision)
    room = cushion + 2.0**-22 * lower.abs().maximum(upper.abs())
    budget.arrays["output_lower"].append((lower - room).nan_to_num(-inf, -inf, -inf).numpy(force=True))
    budget.arrays["output_upper"].append((upper + room).nan_to_num(inf, inf, inf).numpy(force=True))


def _add_relevance(sample: Sample, budget: _Budget, deadline: Deadline) -> None:
    """To the predicted class's score, or a regressor's first output."""
    network, subject = sample.setting.network, sample.setting.subject
    weights = torch.zeros_like(network.layers[-1].bias)[None]
    weights[0, 0 if subject.problem.graded else subject.judge.outputs(sample.x).argmax()] = 1.0
    values = relevance(network, sample.region(budget.eps), weights, deadline)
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
    columns["seconds"] = budget.seconds
    budget.condition.seconds += float(budget.seconds.sum())
    if question.radius:
        columns["proven_radius"] = np.array([max(sample.proven, 0.0) for sample in samples])
        columns["broken_radius"] = np.array(
            [sample.broken if sample.broken < inf else nan for sample in samples]
        )
    if subject.problem.graded:
        lower, upper = (
            np.stack(budget.arrays[end][-len(samples) :]) for end in ("output_lower", "output_upper")
        )
        columns |= error_bounds(subject.problem, batch.y, lower, upper)
    budget.condition.add_rows(batch.position, columns)
    for sample in samples:
        if sample.witness is not None and sample.verdict(budget.eps) == "broken":
            budget.condition.add_examples(batch.position[[sample.row]], sample.witness.numpy())


def _finish(question: Certificate, budget: _Budget) -> None:
    condition, arrays = budget.condition, {name: np.stack(parts) for name, parts in budget.arrays.items()}
    if question.dominance:
        lower, upper = arrays["output_lower"], arrays["output_upper"]
        leader = lower.argmax(1)
        rivals = np.where(np.arange(lower.shape[1]) == leader[:, None], -inf, upper)
        arrays["dominant"] = np.where(lower.max(1) > rivals.max(1), leader, -1)
    if arrays:
        condition.arrays = {"index": condition.columns["index"], **arrays}
    verdicts = condition.columns["verdict"]
    if left := int((verdicts == "open").sum()):
        condition.notes.append(
            f"Within {format_level(budget.eps)}, {left} of {len(verdicts)} samples are neither proven "
            "nor broken. They do not count as correct."
        )
