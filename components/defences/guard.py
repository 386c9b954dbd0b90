"""A model behind its detectors, as one function that an attack can see whole."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.defences.detectors import Detector, Scores
from proofmark.components.errors import Unsupported
from proofmark.components.judge import Judge
from proofmark.components.models.model import Model
from proofmark.components.problems.classification import Classification
from proofmark.components.problems.problem import Problem
from proofmark.components.subject import Subject


class _Guarded(nn.Module):
    """Gives the model's outputs, followed by each detector's alarm."""

    def __init__(self, model: Scores, detectors: Iterable[Detector]) -> None:
        super().__init__()
        self.model, self.detectors = model, nn.ModuleList(detectors)

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.model(x)
        alarms = [detector.alarm(x, outputs, self.model) for detector in self.detectors]  # type: ignore[operator]
        return torch.cat([outputs, torch.stack(alarms, 1)], 1)


@dataclass(frozen=True)
class Guarding(Classification):
    """The defence holds if the answer is right or refused. Without a `task`, every answer is wrong."""

    task: Problem | None = None
    alarms: int = 1
    typical_margin: float = 1.0
    """Brings margins to the scale of the alarms."""

    def parts(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs[:, : -self.alarms], outputs[:, -self.alarms :]

    def refused(self, outputs: Tensor) -> Tensor:
        answers, alarms = self.parts(outputs)
        return (alarms > 0).any(1) | ~answers.isfinite().all(1)

    def correct(self, outputs: Tensor, y: Tensor) -> Tensor:
        refused = self.refused(outputs)
        return refused if self.task is None else refused | self.task.correct(self.parts(outputs)[0], y)

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        answers, alarms = self.parts(outputs)
        loudest = alarms.amax(1)
        return (
            loudest
            if self.task is None
            else loudest.maximum(self.task.margin(answers, y) / self.typical_margin)
        )

    def attack_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return -self.margin(outputs, y)

    def columns(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        return {"correct": self.correct(outputs, y).numpy()}


class _Defended(Subject):
    @property
    def judge(self) -> Judge:
        """Attacks average a random model's gradients, but its scores are already means over many calls."""
        return Judge(replace(self.model, random=False), self.problem)


def guarded(subject: Subject, detectors: list[Detector]) -> Subject:
    """The same samples, under a model whose outputs end in the alarms."""
    first = subject.data.batch(slice(256))
    margins = subject.problem.margin(subject.judge.outputs(first.x), first.y)
    typical = float(margins.abs().nanmedian().nan_to_num(1.0, 1.0).clamp(min=1e-6))
    model = Model(
        torch.no_grad()(_Guarded(subject.judge.outputs, detectors)),
        cache(lambda: _Guarded(subject.model.module(), detectors).eval()),
        _no_graph,
        random=subject.model.random,
    )
    problem = Guarding(task=subject.problem, alarms=len(detectors), typical_margin=typical)
    return _Defended(model, subject.data, problem, subject.device)


def _no_graph() -> NoReturn:
    raise Unsupported("A model behind detectors has no graph.")
