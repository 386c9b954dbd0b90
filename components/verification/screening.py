"""A first pass over a whole batch of samples, which settles most of them at a fraction of the cost of each alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from proofmark.components.data.dataset import Batch
from proofmark.components.threat import Threat
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.samples import Sample, Setting, margins, region_around
from proofmark.components.verification.solvers.attack import stride
from proofmark.components.verification.task import is_proof
from proofmark.components.verification.verifier import Verifier

_STEPS = 8
_SMALL = 2**17
"""With more weights than this, arithmetic outweighs the overhead that bounding in batches saves."""


def batch_size(setting: Setting) -> int:
    return max(1, min(1024, 2**18 // setting.network.size))


def bounder_for(setting: Setting) -> Verifier | None:
    """The method whose bounds are worth taking in batches on this network."""
    name, network = setting.verifier.starts_with, setting.network
    if name is None or network.convolutional or network.weights > _SMALL:
        return None
    return Verifier.named(name).model_validate({})


@dataclass(frozen=True)
class Screen:
    setting: Setting
    batch: Batch
    samples: list[Sample]

    def unbroken_at(self, eps: float) -> Tensor:
        return torch.tensor([sample.row for sample in self.samples if sample.broken > eps], dtype=torch.long)

    def attack(self, rows: Tensor, eps: float, deadline: Deadline) -> None:
        """One run of projected gradient descent from each of these samples."""
        x, y, threat = (
            self.batch.x[rows],
            self.batch.y[rows],
            Threat(self.setting.norm, eps, self.setting.domain),
        )
        points, least = self._descent(region_around(self.setting, x, eps).single, y, deadline)
        if (hopeful := least <= 0).any():
            rows, x, y, points = (part[hopeful] for part in (rows, x, y, points.view(x.shape)))
            ruling = self.setting.subject.judge.rule(threat, x, y, points)
            distances = threat.distance(x, ruling.points).clamp(max=eps).tolist()
            for at in ruling.broken.nonzero()[:, 0].tolist():
                self.samples[rows[at]].break_at(distances[at], ruling.points[at : at + 1])

    def bound(
        self, bounder: Verifier, rows: Tensor, eps: float, cushions: Tensor, deadline: Deadline
    ) -> None:
        for group in self._alike(rows):
            weight, bias = margins(self.setting, self.batch.y[group])
            network = self.setting.network.followed_by(weight, weight.new_zeros(len(weight)))
            regions = region_around(self.setting, self.batch.x[group], eps).changed(
                lambda part: part[:, None]
            )
            lower = bounder.bounds(network, regions, deadline).lower[-1][:, 0]
            proven = is_proof(lower + bias - cushions[group] @ weight.abs().T).all(1)
            for row in group[proven.cpu()].tolist():
                self.samples[row].prove_at(eps)

    def _alike(self, rows: Tensor) -> Iterator[Tensor]:
        """The samples whose margins differ only by a constant."""
        labels = torch.zeros_like(rows) if self.setting.subject.problem.graded else self.batch.y[rows]
        return (rows[labels == label] for label in labels.unique())

    def _descent(self, region: Region, y: Tensor, deadline: Deadline) -> tuple[Tensor, Tensor]:
        """The point with the least margin for each region, and that margin."""
        network, problem = self.setting.network.single, self.setting.subject.problem
        x = best = region.centre if region.ball is None else region.ball.centre
        y, least = y.to(x.device), x.new_full((len(x),), torch.inf)
        for step in range(_STEPS + 1):
            trace = network.trace(x)
            with torch.enable_grad():
                outputs = trace[-1].detach().requires_grad_()
                margin = problem.margin(outputs, y)
                [pull] = torch.autograd.grad(margin.sum(), outputs)
            best, least = torch.where((margin < least)[:, None], x, best), least.fmin(margin.detach())
            if step == _STEPS or deadline.passed or (least < 0).all():
                break
            slope = network.gradient(trace, pull).nan_to_num_()
            x = region.project(x - stride(region, slope, x) * 0.1 ** (step / _STEPS))
        return best.cpu(), least.cpu()
