"""Training that keeps the answer near a sample close to the answer on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.settings import Level
from proofmark.components.training.trainer import AdversarialTrainer

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.training.session import Step

_TINY = 1e-4


class Trades(AdversarialTrainer):
    """The clean loss plus β times the largest KL divergence within the budget (Zhang et al., 2019)."""

    method: str = "trades"
    beta: Level | None = None
    """6 unless given. For regression, where the divergence is the squared change of the output, it is 1."""

    def divergence(self, moved: Tensor, clean: Tensor) -> Tensor:
        """KL(clean ‖ moved), from logits."""
        logs = clean.log_softmax(1)
        return (logs.exp() * (logs - moved.log_softmax(1))).sum(1)

    def losses(self, step: Step) -> Tensor:
        regression = step.problem.kind == "regression"
        divergence = step.problem.loss if regression else self.divergence
        beta = self.beta if self.beta is not None else 1 if regression else 6
        # On the sample itself the divergence has no slope, so the walk starts anywhere in the region.
        found = step.attack(self.steps, divergence, step.frozen(step.x).detach())
        clean, moved = step.forward(torch.cat([step.x, found])).chunk(2)
        return step.loss(clean) + beta * divergence(moved, clean)


class Fire(Trades):
    """TRADES with a quarter of the squared Fisher-Rao distance as the divergence (Picot et al., 2022)."""

    needs: ClassVar[Needs] = Needs("gradients", problems=("classification",))
    method: str = "fire"
    beta: Level = 20

    def divergence(self, moved: Tensor, clean: Tensor) -> Tensor:
        """arccos²(Σ√(pq)), written through the Hellinger distance, since arccos has no slope where p is q."""
        roots = [(logits.log_softmax(1) / 2).exp() for logits in (moved, clean)]
        squared = (roots[0] - roots[1]).square().sum(1)
        angle = 2 * (squared.clamp(min=_TINY).sqrt() / 2).asin()
        return torch.where(squared > _TINY, angle.square(), squared + squared.square() / 12)
