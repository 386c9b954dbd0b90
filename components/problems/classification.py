"""One class out of two or more, from logits."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from proofmark.components.settings import ProblemKind


def pick(logits: Tensor, classes: Tensor) -> Tensor:
    """Each row's logit for its own class."""
    return logits.gather(1, classes[:, None]).squeeze(1)


def without(logits: Tensor, classes: Tensor) -> Tensor:
    """The logits with each row's own class put out of the running."""
    return logits.scatter(1, classes[:, None], -torch.inf)


@dataclass(frozen=True)
class Classification:
    kind: ClassVar[ProblemKind] = "classification"
    metrics: tuple[str, ...] = ("accuracy",)
    graded: ClassVar[bool] = False

    def correct(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs.argmax(1) == y) & ~outputs.isnan().any(1)

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        return pick(outputs, y) - without(outputs, y).amax(1)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(outputs, y, reduction="none")

    def attack_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        # Cross-entropy is softplus of these log-odds: the same direction, but its slope underflows to zero.
        return without(outputs, y).logsumexp(1) - pick(outputs, y)

    def columns(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        return {
            "label": y.numpy(),
            "prediction": outputs.argmax(1).numpy(),
            "confidence": outputs.softmax(1).amax(1).numpy(),
            "correct": self.correct(outputs, y).numpy(),
        }
