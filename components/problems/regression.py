"""One or more values per sample."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Dataset
from proofmark.components.problems.depiction import Depiction
from proofmark.components.settings import ProblemKind


@dataclass(frozen=True)
class Regression:
    kind: ClassVar[ProblemKind] = "regression"
    graded: ClassVar[bool] = True

    tolerance: float | None = None
    """The largest error that counts as correct. Without one, only an exact answer does."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("mae", "rmse") if self.tolerance is None else ("mae", "rmse", "accuracy")

    def correct(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.margin(outputs, y) >= 0

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (self.tolerance or 0.0) - (outputs - y).abs().amax(1)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs - y).square().mean(1)

    attack_loss = loss

    def columns(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        error = (outputs.double() - y).abs().nan_to_num(torch.inf, torch.inf)
        return {
            "target": y[:, 0].numpy(),
            "output": outputs[:, 0].numpy(),
            "absolute_error": error.mean(1).numpy(),
            "squared_error": error.square().mean(1).numpy(),
            "correct": self.correct(outputs, y).numpy(),
        }

    def depict(self, output: Tensor, y: Tensor, data: Dataset) -> tuple[Depiction, Depiction]:
        answer, truth = (", ".join(f"{value:.4g}" for value in values[:4]) for values in (output, y))
        return Depiction(answer), Depiction(truth)
