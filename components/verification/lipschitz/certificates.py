"""Certificates from the graph's own Lipschitz constants: one pass for each sample, and no search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from math import inf
from time import perf_counter
from typing import cast

import numpy as np
import torch
from torch import Tensor

from proofmark.components.condition import Condition
from proofmark.components.data.dataset import BATCH_VALUES, Batch
from proofmark.components.problems.regression import Regression
from proofmark.components.progress import progress
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain, Threat, per_sample
from proofmark.components.verification.fidelity import (
    JUDGE_SLACK,
    points_around,
    require_steady,
    sample_cushions,
)
from proofmark.components.verification.lipschitz.constants import Steepness
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.ranges import error_bounds
from proofmark.components.verification.stretch import l2_stretch


@torch.no_grad()
def certify_by_constant(question: Certificate, subject: Subject, domain: Domain) -> list[Condition]:
    """One condition for each budget, ascending."""
    require_steady(subject.model)
    started = perf_counter()
    prover = _Prover(
        question, subject, domain, Steepness(subject.model.graph(), subject.data.shape, domain.scale)
    )
    conditions = [Condition("certificate", question.method, question.norm, eps) for eps in question.eps]
    size = max(1, BATCH_VALUES // (10 * prover.steepness.network.width))
    with progress("Certifying with lipschitz", len(subject.data)) as advance:
        for batch in subject.data.batches(size):
            for condition, columns in zip(conditions, prover.examine(batch), strict=True):
                condition.add_rows(batch.position, columns)
                broken = columns["verdict"] == "broken"
                condition.add_examples(batch.position[broken], batch.x.numpy()[broken])
            advance(len(batch.x))
    for condition in conditions:
        condition.seconds = (perf_counter() - started) / len(conditions)
        if (condition.columns["verdict"] == "open").any():
            condition.notes.append(
                "It searches for no counterexamples, so a correct sample that it cannot prove stays open."
            )
    return conditions


@dataclass(frozen=True)
class _Prover:
    question: Certificate
    subject: Subject
    domain: Domain
    steepness: Steepness

    def examine(self, batch: Batch) -> Iterator[dict[str, np.ndarray]]:
        problem, values = self.subject.problem, self.steepness.network(batch.x.flatten(1).double())
        columns = problem.columns(self.subject.judge.outputs(batch.x), batch.y)
        hoped = self._radius(values, batch.y, torch.zeros_like(values)) / self._stretch
        room, stray = self._allowances(batch.x, hoped.nan_to_num(0.0, 0.0).clamp(min=self.question.eps[-1]))
        radius = ((self._radius(values, batch.y, room) - stray) / self._stretch).nan_to_num(0.0, inf).numpy()
        radius = np.where(columns["correct"], radius.clip(min=0), 0.0)
        for eps in self.question.eps:
            verdict = np.select([radius > eps, columns["correct"]], ["proven", "open"], "broken")
            found = columns | {"correct": radius > eps, "verdict": verdict, "proven_radius": radius}
            if problem.graded:
                reach = room + (eps * self._stretch + stray)[:, None] * self._of_outputs
                lower = (values - reach).nan_to_num(-inf, -inf, -inf).numpy()
                upper = (values + reach).nan_to_num(inf, inf, inf).numpy()
                found |= error_bounds(problem, batch.y, lower, upper)
            yield found

    def _radius(self, values: Tensor, y: Tensor, room: Tensor) -> Tensor:
        """In L2: the least margin, less the `room` of its outputs, over its constant."""
        if self.subject.problem.graded:
            tolerance = cast(Regression, self.subject.problem).tolerance or 0.0
            return ((tolerance - (values - y).abs() - room) / self._of_outputs).amin(1)
        margins = (values - room).gather(1, y[:, None]) - (values + room)
        labels, places = y.unique(return_inverse=True)
        constants = torch.stack([self._of_margins(label) for label in labels.tolist()])[places]
        return (margins / constants).scatter(1, y[:, None], inf).amin(1)

    def _allowances(self, x: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
        """For rounding, as in any proof: each output's room, and how far a value on a grid may stray in L2."""
        domain = self.domain
        points = points_around(x, Threat(self.question.norm, cast(float, per_sample(reach, x)), domain))
        stray = torch.zeros(len(x), dtype=torch.float64)
        if domain.grid is not None:
            scale = torch.ones_like(domain.grid) if domain.scale is None else domain.scale
            weight = torch.where((domain.grid > 0) & (scale > 0), 2.0**-22 / scale, 0.0)
            stray = (points.abs().amax(1) * weight).flatten(1).norm(dim=1)
        return sample_cushions(self.steepness.network, self.subject.model, points), stray

    @cached_property
    def _stretch(self) -> float:
        return l2_stretch(self.question.norm, self.domain, self.subject.data.shape) * JUDGE_SLACK

    @cached_property
    def _unit(self) -> Tensor:
        return torch.eye(self.steepness.network.outputs, dtype=torch.float64)

    @cached_property
    def _of_outputs(self) -> Tensor:
        return self.steepness.of(self._unit)

    @cached_property
    def _of_margins(self) -> Callable[[int], Tensor]:
        return cache(lambda label: self.steepness.of(self._unit[label] - self._unit))
