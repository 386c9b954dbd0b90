"""Certified training."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from proofmark.components.lazy import torch
from proofmark.components.settings import Level, Number
from proofmark.components.training.trainer import Share, Trainer

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.training.session import Step


class Certified(Trainer):
    """Minimises the loss on the verifier's interval bounds (Gowal et al., 2018), so that proofs come easily."""

    half_precision: ClassVar[bool] = False
    certifies: ClassVar[bool] = True
    least_steps: ClassVar[int] = 6000
    method: str = "certified"
    norm: Literal["linf"] = "linf"
    eps: Level
    warm_up: Share = 0.5
    margin: Annotated[Number, Field(ge=1)] = 1.5
    """Training bounds this multiple of `eps`, so that proofs at `eps` also hold on new samples."""
    clean_share: Share = 0.3
    """The weight of the clean loss once the budget is full. It starts at 1."""

    def losses(self, step: Step) -> Tensor:
        from proofmark.components.training.worst_outputs import worst_outputs

        weight = (1 - self.clean_share) * (step.eps / self.eps if self.eps else 0.0)
        # The bounds come second, as they are taken with the batch statistics that the first pass leaves.
        clean = step.loss(step.forward(step.x))
        step.perturbation = self.margin * step.eps * len(step.x)
        return clean.lerp(step.loss(worst_outputs(step, self.margin * step.eps)), weight)

    def examine(self, step: Step) -> Tensor:
        from proofmark.components.training.worst_outputs import worst_outputs

        with torch.no_grad():
            return worst_outputs(step, step.eps)
