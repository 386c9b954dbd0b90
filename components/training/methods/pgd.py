"""Adversarial training."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.registry import Needs
from proofmark.components.settings import PLAIN_PROBLEMS
from proofmark.components.training.trainer import AdversarialTrainer

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.training.session import Step


class PgdTraining(AdversarialTrainer):
    """Learns from fresh PGD examples against the current weights (Madry et al., 2018)."""

    needs: ClassVar[Needs] = Needs("gradients", problems=(*PLAIN_PROBLEMS, "segmentation"))
    method: str = "pgd"

    def inputs(self, step: Step) -> Tensor:
        return step.attack(self.steps)


class ApgdTraining(AdversarialTrainer):
    """Learns from the point of highest loss that Auto-PGD finds (Croce and Hein, 2020)."""

    needs: ClassVar[Needs] = Needs("gradients", problems=(*PLAIN_PROBLEMS, "segmentation"))
    method: str = "apgd"

    def inputs(self, step: Step) -> Tensor:
        return step.attack(self.steps, adaptive=True)
