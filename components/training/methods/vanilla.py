"""Plain training."""

from __future__ import annotations

from typing import TYPE_CHECKING

from proofmark.components.training.trainer import Trainer

if TYPE_CHECKING:
    from torch import Generator, Tensor, nn

    from proofmark.components.attacks.region import Region
    from proofmark.components.problems.problem import Problem


class Vanilla(Trainer):
    """Learns from the data as it is: the baseline for every hardening method."""

    method: str = "vanilla"

    def inputs(
        self, network: nn.Module, problem: Problem, region: Region, y: Tensor, random: Generator
    ) -> Tensor:
        return region.centre
