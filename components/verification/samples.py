"""The questions that can be put about the surroundings of one sample."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from math import inf

import torch
from torch import Tensor

from proofmark.components.errors import SoundnessError
from proofmark.components.problems.regression import Regression
from proofmark.components.settings import Norm
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain, Threat
from proofmark.components.verification.bounds.region import Ball, Region
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.decision import CONFLICT, decide
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.task import Task
from proofmark.components.verification.verifier import Verifier

_JUDGE_SLACK = 1 + 2e-9
"""The judge admits a point this far beyond the budget, so a proof must reach as far."""


@dataclass(frozen=True)
class Setting:
    """What all samples of one certificate share."""

    subject: Subject
    network: Network
    verifier: Verifier
    norm: Norm
    domain: Domain


def region_around(setting: Setting, sample: Tensor, eps: float) -> Region:
    domain, x = setting.domain, sample.double()
    lower, upper = Threat(setting.norm, eps * _JUDGE_SLACK, domain).box(sample)
    reach = eps * _JUDGE_SLACK * (torch.ones_like(x) if domain.scale is None else domain.scale.expand_as(x))
    if domain.grid is not None:  # A value on the grid is stored as the nearest float32.
        stray = 2.0**-22 * lower.abs().maximum(upper.abs()) * ((domain.grid > 0) & (upper > lower))
        lower, upper = lower - stray, upper + stray
        reach = reach * (1 + (stray / reach).nan_to_num(0.0).sum())
    ball = None if setting.norm == "linf" else Ball(setting.norm, x, reach)
    return Region(lower, upper, ball).changed(lambda part: part.flatten(1).to(setting.subject.device))


@dataclass
class Sample:
    """One sample, and the bracket on its smallest breaking change so far."""

    setting: Setting
    position: int
    x: Tensor
    y: Tensor
    outputs: Tensor
    """These three have a batch axis of one."""
    cushion: Tensor
    proven: float = -inf
    broken: float = inf
    witness: Tensor | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not self.setting.subject.problem.correct(self.outputs, self.y):
            self.broken, self.witness = 0.0, self.x

    def verdict(self, eps: float) -> str:
        return "broken" if self.broken <= eps else "proven" if self.proven >= eps else "open"

    def region(self, eps: float) -> Region:
        return region_around(self.setting, self.x, eps)

    def examine(self, eps: float, deadline: Deadline) -> None:
        """Try to settle one budget. Only a proof or a confirmed example moves the bracket."""
        if self.verdict(eps) != "open":
            return
        weight, bias = self._margins()
        room = weight.abs() @ self.cushion
        cases = torch.eye(len(weight), dtype=torch.bool, device=weight.device)
        threat = Threat(self.setting.norm, eps, self.setting.domain)
        network = self.setting.network.followed_by(weight, bias - room)
        task = Task(
            network, self.region(eps), cases, partial(self._judged, threat), deadline, float(room.max())
        )
        verdict, witness = decide(self.setting.verifier, task)
        if verdict == "unsat":
            self.proven = eps
        elif verdict == "sat":
            self.broken, self.witness = min(eps, float(threat.distance(self.x, witness))), witness
        if self.broken <= self.proven or any(CONFLICT in line for line in task.log):
            raise SoundnessError(
                f"Sample {self.position} is proven at a budget of {self.broken:.6g} or more, and broken there."
            )

    def narrow(self, largest: float, steps: int, deadline: Deadline) -> None:
        """Bisect the bracket. An undetermined step moves neither end, and the search goes on at both sides of it."""
        stuck: list[float] = []
        for left in range(steps, 0, -1):
            floor, ceiling = max(self.proven, 0.0), min(largest, self.broken)
            if floor >= ceiling or deadline.passed:
                return
            marks = sorted([floor, ceiling, *(eps for eps in stuck if floor < eps < ceiling)])
            middle = sum(max(marks[:2], marks[-2:], key=lambda ends: ends[1] - ends[0])) / 2
            self.examine(middle, deadline.share(min(1.0, 2 / left)))
            stuck += [middle] * (self.verdict(middle) == "open")

    def _margins(self) -> tuple[Tensor, Tensor]:
        """Linear functions of the outputs that are all positive where the answer is correct."""
        problem, unit = self.setting.subject.problem, torch.eye(len(self.cushion)).to(self.cushion)
        if isinstance(problem, Regression):
            target = self.y[0].to(unit).expand(len(unit))
            return torch.cat([unit, -unit]), (problem.tolerance or 0.0) + torch.cat([-target, target])
        label = int(self.y)
        weight = unit[label] - torch.cat([unit[:label], unit[label + 1 :]])
        return weight, weight.new_zeros(len(weight))

    def _judged(self, threat: Threat, proposals: Tensor) -> Tensor | None:
        count = len(proposals)
        x, y = (part.expand(count, *part.shape[1:]) for part in (self.x, self.y))
        ruling = self.setting.subject.judge.rule(threat, x, y, proposals.reshape(x.shape))
        return ruling.points[ruling.broken][:1] if ruling.broken.any() else None
