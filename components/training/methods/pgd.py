"""Adversarial training."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from proofmark.components.settings import Level
from proofmark.components.training.trainer import Trainer

if TYPE_CHECKING:
    from torch import Generator, Tensor, nn

    from proofmark.components.attacks.region import Region
    from proofmark.components.problems.problem import Problem


class PgdTraining(Trainer):
    """Learns from fresh PGD examples against the current weights (Madry et al., 2018)."""

    method: str = "pgd"
    eps: Level
    steps: PositiveInt = 10

    def inputs(
        self, network: nn.Module, problem: Problem, region: Region, y: Tensor, random: Generator
    ) -> Tensor:
        from proofmark.components.attacks.ascent import ascend, fixed_steps, read

        if region.eps == 0:
            return region.centre
        return ascend(
            lambda _, points, with_gradient: read(network, points, problem.attack_loss, y, with_gradient),
            region,
            region.random_point(random),
            self.steps,
            fixed_steps(2.5 * region.eps / self.steps),
        ).best_point
