"""The questions that can be put about the surroundings of one sample."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import inf

import torch
from torch import Tensor

from proofmark.components.data.dataset import Batch
from proofmark.components.errors import SoundnessError
from proofmark.components.problems.regression import Regression
from proofmark.components.settings import Norm
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain, Threat, per_sample
from proofmark.components.verification.bounds.region import Ball, Region
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.decision import CONFLICT, decide
from proofmark.components.verification.fidelity import JUDGE_SLACK
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.task import Task
from proofmark.components.verification.verifier import Verifier


@dataclass(frozen=True)
class Setting:
    """What all samples of one certificate share."""

    subject: Subject
    network: Network
    verifier: Verifier
    norm: Norm
    domain: Domain


def region_around(setting: Setting, samples: Tensor, eps: float) -> Region:
    """A row for each sample."""
    domain, x, eps = setting.domain, samples.double(), eps * JUDGE_SLACK
    lower, upper = Threat(setting.norm, eps, domain).box(samples)
    reach = eps * (torch.ones_like(x) if domain.scale is None else domain.scale.expand_as(x))
    if domain.grid is not None:  # A value on the grid is stored as the nearest float32.
        stray = 2.0**-22 * lower.abs().maximum(upper.abs()) * ((domain.grid > 0) & (upper > lower))
        lower, upper = lower - stray, upper + stray
        reach = reach * per_sample(1 + (stray / reach).nan_to_num(0.0).flatten(1).sum(1), x)
    ball = None if setting.norm == "linf" else Ball(setting.norm, x, reach)
    return Region(lower, upper, ball).changed(lambda part: part.flatten(1).to(setting.subject.device))


def margins(setting: Setting, y: Tensor) -> tuple[Tensor, Tensor]:
    """Linear functions of the outputs that are all positive where the answer is correct.

    The samples share the weights, so a classifier's must be of one class. Each has a row of biases.
    """
    problem, unit = (
        setting.subject.problem,
        torch.eye(setting.network.outputs).to(setting.network.layers[0].bias),
    )
    if isinstance(problem, Regression):
        target = y.to(unit).expand(-1, len(unit))
        return torch.cat([unit, -unit]), (problem.tolerance or 0.0) + torch.cat([-target, target], 1)
    label = int(y[0])
    weight = unit[label] - torch.cat([unit[:label], unit[label + 1 :]])
    return weight, weight.new_zeros(len(y), len(weight))


@dataclass
class Sample:
    """One sample, and the bracket on its smallest breaking change so far."""

    setting: Setting
    batch: Batch
    row: int
    proven: float = -inf
    broken: float = inf
    witness: Tensor | None = None

    @property
    def x(self) -> Tensor:
        """Like `y` and the witness, it has a batch axis of one."""
        return self.batch.x[self.row : self.row + 1]

    @property
    def y(self) -> Tensor:
        return self.batch.y[self.row : self.row + 1]

    def verdict(self, eps: float) -> str:
        return "broken" if self.broken <= eps else "proven" if self.proven >= eps else "open"

    def region(self, eps: float) -> Region:
        return region_around(self.setting, self.x, eps)

    def prove_at(self, eps: float) -> None:
        self.proven = max(self.proven, eps)
        self._require_sound()

    def break_at(self, distance: float, witness: Tensor) -> None:
        self.broken, self.witness = distance, witness
        self._require_sound()

    def examine(self, eps: float, cushion: Tensor, deadline: Deadline) -> None:
        """Try to settle a budget that the screen left open. Only a proof or a confirmed example moves the bracket."""
        if self.verdict(eps) != "open" or deadline.passed:
            return
        weight, [bias] = margins(self.setting, self.y)
        room = weight.abs() @ cushion
        cases = torch.eye(len(weight), dtype=torch.bool, device=weight.device)
        threat = Threat(self.setting.norm, eps, self.setting.domain)
        network = self.setting.network.followed_by(weight, bias - room)
        confirm = partial(self._judged, threat)
        task = Task(network, self.region(eps), cases, confirm, deadline, float(room.max()), attacked=True)
        verdict, witness = decide(self.setting.verifier, task)
        if verdict == "sat":
            self.break_at(min(eps, float(threat.distance(self.x, witness))), witness)
        if verdict == "unsat" or any(CONFLICT in line for line in task.log):
            self.prove_at(eps)

    def narrow(self, largest: float, steps: int, cushion: Tensor, deadline: Deadline) -> None:
        """Bisect the bracket. An undetermined step moves neither end, and the search goes on at both sides of it."""
        stuck: list[float] = []
        for left in range(steps, 0, -1):
            floor, ceiling = max(self.proven, 0.0), min(largest, self.broken)
            if floor >= ceiling or deadline.passed:
                return
            marks = sorted([floor, ceiling, *(eps for eps in stuck if floor < eps < ceiling)])
            middle = sum(max(marks[:2], marks[-2:], key=lambda ends: ends[1] - ends[0])) / 2
            self.examine(middle, cushion, deadline.share(min(1.0, 2 / left)))
            stuck += [middle] * (self.verdict(middle) == "open")

    def _require_sound(self) -> None:
        if self.broken <= self.proven:
            raise SoundnessError(
                f"Sample {self.batch.position[self.row]} is proven at a budget of {self.broken:.6g} or more, "
                "and broken there."
            )

    def _judged(self, threat: Threat, proposals: Tensor) -> Tensor | None:
        count = len(proposals)
        x, y = (part.expand(count, *part.shape[1:]) for part in (self.x, self.y))
        ruling = self.setting.subject.judge.rule(threat, x, y, proposals.reshape(x.shape))
        return ruling.points[ruling.broken][:1] if ruling.broken.any() else None
