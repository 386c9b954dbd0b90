"""Smoothing certificates for a data set. They need only scores, and are about the smoothed model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import cast

import numpy as np
import torch

from proofmark.components.attacks.surrogate import Surrogate
from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Batch
from proofmark.components.errors import Unsupported
from proofmark.components.problems.regression import Regression
from proofmark.components.progress import progress
from proofmark.components.settings import format_level
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.ranges import error_bounds
from proofmark.components.verification.smoothing.estimates import Spread, largest_radius, vote
from proofmark.components.verification.smoothing.noise import NoisyCopies
from proofmark.components.verification.smoothing.statistics import lowest_rank
from proofmark.components.verification.stretch import l2_stretch

Columns = dict[str, np.ndarray]


def certify_smoothed(question: Certificate, subject: Subject, domain: Domain, seed: int) -> list[Condition]:
    """One condition for each budget, ascending. A sample's draws depend only on the seed and its position."""
    if subject.model.random:
        raise Unsupported(
            "The model's answers are random, so the votes in one batch may not be independent. "
            "Switch its own noise off, and give the deviation as sigma."
        )
    assert question.sigma and question.draws and question.alpha
    smoother = _Smoother(question, subject, domain, seed, question.sigma, question.draws, question.alpha)
    conditions = [
        Condition("certificate", question.method, question.norm, eps, alpha=question.alpha)
        for eps in question.eps
    ]
    examine, started = smoother.medians if subject.problem.graded else smoother.votes, perf_counter()
    with (
        torch.no_grad(),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        progress("Certifying with smoothing", len(subject.data)) as advance,
    ):
        for batch in subject.data.batches(16):
            for condition, columns in zip(conditions, examine(batch), strict=True):
                condition.add_rows(batch.position, columns | {"sigma": np.full(len(batch.x), question.sigma)})
            advance(len(batch.x))
    for condition in conditions:  # The budgets share their draws.
        condition.seconds = (perf_counter() - started) / len(conditions)
        condition.notes = list(smoother.notes(condition.level or 0.0))
    return conditions


@dataclass(frozen=True)
class _Smoother:
    question: Certificate
    subject: Subject
    domain: Domain
    seed: int
    sigma: float
    draws: int
    alpha: float

    @cached_property
    def _unit(self) -> float:
        """The budget that one deviation of the noise stands for."""
        return self.sigma / l2_stretch(self.question.norm, self.domain, self.subject.data.shape)

    @cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self.subject, allow_half=False)

    def votes(self, batch: Batch) -> Iterator[Columns]:
        wanted = None if self.question.radius else [eps / self._unit for eps in self.question.eps]
        found = [
            vote(copies, self.draws, self.alpha, wanted, label)
            for copies, label in zip(self._copies(batch), batch.y.tolist(), strict=True)
        ]
        winner, radius, counts, draws = map(np.array, zip(*found, strict=True))
        abstained, right = radius <= 0, (radius > 0) & (winner == batch.y.numpy())
        columns = self.subject.problem.columns(torch.tensor(counts).float().log(), batch.y)
        columns |= {"prediction": np.where(abstained, -1, winner), "draws": draws}
        for eps in self.question.eps:
            shown = {} if eps else {"abstained": abstained}
            yield columns | self._outcomes(eps, radius, right, abstained) | shown

    def medians(self, batch: Batch) -> Iterator[Columns]:
        y, tolerance = batch.y.double().numpy(), cast(Regression, self.subject.problem).tolerance or 0.0
        risk = self.alpha / (2 * y.shape[1])
        ranks = [lowest_rank(self.draws, eps / self._unit, risk) for eps in self.question.eps]
        found = []
        for copies, target in zip(self._copies(batch), y, strict=True):
            spread = Spread(copies.values(self.draws))
            reach = spread.radius(target - tolerance, target + tolerance, risk)
            found.append((spread.median, reach, [spread.between(rank) for rank in ranks]))
        median, radius, ends = map(np.array, zip(*found, strict=True))
        columns = self.subject.problem.columns(torch.tensor(median).float(), batch.y)
        for eps, (lower, upper) in zip(self.question.eps, ends.transpose(1, 2, 0, 3), strict=True):
            yield (
                columns
                | self._outcomes(eps, radius, columns["correct"], np.zeros(len(y), bool))
                | error_bounds(self.subject.problem, batch.y, lower, upper)
                | {"draws": np.full(len(y), self.draws)}
            )

    def notes(self, eps: float) -> Iterator[str]:
        graded = self.subject.problem.graded
        yield (
            f"These figures are no proofs, and are not about the model as it is. They are about its "
            f"{'median' if graded else 'vote'} under Gaussian noise of deviation {self.sigma:g}, "
            f"and each sample's result{' at each radius' if graded else ''} may be wrong "
            f"with a chance of {self.alpha:g}."
        )
        if self.subject.device != "cpu" and self._surrogate.has_gradients:
            yield "What was sampled, and so certified, is the model's torch form in float32 on the GPU."
        risk = self.alpha / (2 * self.subject.data.y.shape[1]) if graded else self.alpha
        most = self._unit * largest_radius(self.draws, risk, not (graded or self.question.radius))
        if most <= 0:
            yield f"{self.draws:,} draws are too few for any answer at this alpha. Raise draws."
        elif eps >= most:
            yield (
                f"{self.draws:,} draws can certify a radius of {most:.4g} at most, so nothing is certified "
                f"at {format_level(eps)}. Raise sigma or draws."
            )

    def _copies(self, batch: Batch) -> Iterator[NoisyCopies]:
        deviation = self.sigma if self.domain.scale is None else self.sigma * self.domain.scale
        for x, position in zip(batch.x.to(self.subject.device), batch.position.tolist(), strict=True):
            yield NoisyCopies(self._surrogate.scores, x, deviation, (self.seed, position))

    def _outcomes(self, eps: float, radius: np.ndarray, right: np.ndarray, abstained: np.ndarray) -> Columns:
        radius = np.where(right, radius.clip(min=0) * self._unit, 0.0)
        certified = radius > eps
        outcome = np.select([certified, abstained, right], ["certified", "abstained", "uncertified"], "wrong")
        return {"correct": certified, "outcome": outcome, "certified_radius": radius}
