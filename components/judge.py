"""Methods propose, the judge decides: nothing else may call a sample broken."""

from dataclasses import dataclass
from math import log
from typing import NamedTuple

import torch
from torch import Tensor

from proofmark.components.models.model import Model
from proofmark.components.problems.problem import Problem
from proofmark.components.threat import Threat

DRAWS = 64
"""A random model's answer is its mean over this many calls, so that one lucky draw decides nothing."""
NEAR_TIE = 1e-4


class Ruling(NamedTuple):
    points: Tensor
    """The proposals as valid float32 inputs. These, not the proposals, are what was judged."""
    outputs: Tensor
    admitted: Tensor
    """The point is within the budget, the range and the constraints."""
    broken: Tensor
    """The point is admitted, and the user's own model gets it wrong."""


@dataclass(frozen=True)
class Judge:
    model: Model
    problem: Problem

    def outputs(self, x: Tensor) -> Tensor:
        """What the user's own runtime answers."""
        if not self.model.random:
            return self.model.scores(x)
        draws = torch.stack([self.model.scores(x) for _ in range(DRAWS)])
        return draws.mean(0) if self.problem.graded else draws.log_softmax(2).logsumexp(0) - log(DRAWS)

    def holds_clearly(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Whether each answer is right by more than round-off."""
        return self.problem.margin(outputs, y) > _round_off(outputs)

    def rule(self, threat: Threat, x: Tensor, y: Tensor, proposals: Tensor) -> Ruling:
        """Decide which proposals, one per sample of `x`, break the model."""
        x, y = x.cpu(), y.cpu()
        points = threat.realise(x, proposals.detach().cpu())
        admitted = threat.admits(x, points)
        outputs = self.outputs(points)
        broken = admitted & ~self.problem.correct(outputs, y)
        # Batched kernels round differently, and a saved example must also replay on its own.
        near_tie = self.problem.margin(outputs, y).abs() <= _round_off(outputs)
        for row in (broken & near_tie).nonzero():
            outputs[row] = self.outputs(points[row])
            broken[row] = ~self.problem.correct(outputs[row], y[row])
        return Ruling(points, outputs, admitted, broken)


def _round_off(outputs: Tensor) -> Tensor:
    return NEAR_TIE * outputs.abs().amax(1).clamp(min=1)
