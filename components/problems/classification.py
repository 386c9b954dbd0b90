"""One class out of two or more, from logits."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Dataset
from proofmark.components.problems.depiction import Depiction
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
    keeps_scores: bool = False
    """Whether the per-sample table gets a column for each class's logit."""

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
        """A NaN answer names no class, which is −1, and has the worst losses."""
        by_class = outputs.T.contiguous()  # Along a few classes, torch's loops would not be vectorised.
        top, answer = by_class.max(0)
        logs, label = by_class.double().log_softmax(0), y[None]
        probabilities, answer = logs.exp(), answer.masked_fill(top.isnan(), -1)
        errors = probabilities.scatter_add(0, label, probabilities.new_full(label.shape, -1))
        columns = {
            "label": y,
            "prediction": answer,
            "confidence": probabilities.amax(0).float(),
            "nll": logs.gather(0, label)[0].neg().nan_to_num(torch.inf, torch.inf).float(),
            "brier": errors.square().sum(0).nan_to_num(2).float(),
            "correct": self.correct(outputs, y),
        }
        if self.keeps_scores:
            columns |= {f"score_{index}": score for index, score in enumerate(by_class)}
        return {name: values.numpy() for name, values in columns.items()}

    def depict(self, output: Tensor, y: Tensor, data: Dataset) -> tuple[Depiction, Depiction]:
        names = dict(enumerate(data.classes))
        answer, truth = (names.get(index, str(index)) for index in (int(output.argmax()), int(y)))
        caption = "no answer" if output.isnan().any() else f"{answer}, {output.softmax(0).max():.0%}"
        return Depiction(caption), Depiction(truth)
