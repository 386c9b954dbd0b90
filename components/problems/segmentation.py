"""A class for every pixel."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Dataset
from proofmark.components.problems.depiction import Depiction
from proofmark.components.problems.structured import Loss, Structured, overturned
from proofmark.components.settings import ProblemKind

_BALANCE = 0.5
_UNDEFINED = 1e3
"""The lead of the wrong side at a pixel whose answer is NaN."""


class Tally(NamedTuple):
    """(N, classes) counts of the pixels that have a label."""

    hits: Tensor
    labelled: Tensor
    answered: Tensor

    @property
    def iou(self) -> Tensor:
        """The mean over each image's own classes. An image without labels has nothing to get wrong."""
        each = self.hits.double() / (self.labelled + self.answered - self.hits)
        return each.where(self.labelled > 0, torch.nan).nanmean(1).nan_to_num(1.0)

    @property
    def wrong_share(self) -> Tensor:
        return (self.labelled - self.hits).sum(1).double() / self.labelled.sum(1).clamp(min=1)


@dataclass(frozen=True)
class Segmentation(Structured):
    """Outputs are (N, classes, height, width) logits, flat or not. `y` is −1 where a pixel has no label."""

    kind: ClassVar[ProblemKind] = "segmentation"

    classes: int
    tolerance: float | None = None
    """How far an image's mean IoU may fall short of 1. Without one, every pixel must be right."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("miou", "pixel_accuracy", *["accuracy"] * (self.tolerance is not None))

    def logits(self, outputs: Tensor) -> Tensor:
        """(N, classes, pixels)."""
        return outputs.flatten(1).unflatten(1, (self.classes, -1))

    def answer(self, outputs: Tensor) -> Tensor:
        """(N, pixels). A NaN names no class, which is −1."""
        top, chosen = self.logits(outputs).max(1)
        return chosen.masked_fill(top.isnan(), -1)

    def count(self, classes: Tensor, where: Tensor) -> Tensor:
        counts = classes.new_zeros(len(classes), self.classes)
        return counts.scatter_add_(1, classes.clamp(min=0), (where & (classes >= 0)).long())

    def tally(self, outputs: Tensor, y: Tensor) -> Tally:
        answer, truth = self.answer(outputs), y.flatten(1)
        labelled = truth >= 0
        return Tally(
            self.count(truth, answer == truth), self.count(truth, labelled), self.count(answer, labelled)
        )

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self._margin(self.tally(outputs, y))

    def _margin(self, tally: Tally) -> Tensor:
        return (self.tolerance or 0.0) - (1 - tally.iou)

    def severity(self, outputs: Tensor, y: Tensor) -> Tensor:
        return _severity(self.tally(outputs, y))

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Cross-entropy in which rare classes weigh more, and soft Dice. A small defect must count."""
        logs, truth = self.logits(outputs).float().log_softmax(1), y.flatten(1)
        labelled, index = truth >= 0, truth.clamp(min=0)
        own = logs.gather(1, index[:, None])[:, 0]
        sizes = self.count(truth, labelled)
        hits = logs.new_zeros(sizes.shape).scatter_add(1, index, own.exp() * labelled)
        dice = (2 * hits + 1) / ((logs.exp() * labelled[:, None]).sum(2) + sizes + 1)
        return _mean(-own, self._weights(truth, _BALANCE)) + ((1 - dice) * (sizes > 0)).sum(1) / (
            sizes > 0
        ).sum(1).clamp(min=1)

    def leads(self, outputs: Tensor, y: Tensor) -> Tensor:
        """(N, pixels): how far the strongest wrong class is ahead."""
        logits, index = self.logits(outputs), y.flatten(1).clamp(min=0)[:, None]
        if self.classes == 2:
            lead = (logits[:, 1] - logits[:, 0]) * (1 - 2 * index[:, 0])
        else:
            lead = logits.scatter(1, index, -torch.inf).amax(1) - logits.gather(1, index)[:, 0]
        return lead.nan_to_num(_UNDEFINED)

    def attack_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self._overturned(outputs, y, _BALANCE)

    @property
    def further_losses(self) -> tuple[Loss, ...]:
        """Every pixel alike, as pixel accuracy has it, and every class alike, as IoU has it."""
        return partial(self._overturned, balance=0.0), partial(self._overturned, balance=1.0)

    def _overturned(self, outputs: Tensor, y: Tensor, balance: float) -> Tensor:
        weights = self._weights(y.flatten(1), balance)
        # In float32, the last few pixels to turn would be lost in the sum.
        return _mean(overturned(self.leads(outputs, y).double()), weights).float()

    def _weights(self, truth: Tensor, balance: float) -> Tensor:
        """For each pixel. At a balance of 0 all pixels weigh alike, and at 1 all of an image's classes do."""
        sizes = self.count(truth, truth >= 0).clamp(min=1).float()
        return sizes.pow(-balance).gather(1, truth.clamp(min=0)) * (truth >= 0)

    def columns(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        return self.columns_of(self.tally(outputs, y))

    def columns_of(self, tally: Tally) -> dict[str, np.ndarray]:
        columns = {
            "pixels": tally.labelled.sum(1),
            "wrong_pixels": (tally.labelled - tally.hits).sum(1),
            "iou": tally.iou,
            "severity": _severity(tally),
            "correct": self._margin(tally) >= 0,
        }
        for name, counts in tally._asdict().items():
            columns |= {f"{name}_{index}": count for index, count in enumerate(counts.T)}
        return {name: values.numpy() for name, values in columns.items()}

    def depict(self, output: Tensor, y: Tensor, data: Dataset) -> tuple[Depiction, Depiction]:
        tally, answer = self.tally(output[None], y[None]), self.answer(output[None]).view(y.shape)
        caption = f"IoU {float(tally.iou):.0%}, {float(tally.wrong_share):.1%} of pixels wrong"
        names = [data.classes[index] for index in tally.labelled[0].nonzero()[:4, 0]] if data.classes else []
        return Depiction(caption, mask=answer.numpy()), Depiction(", ".join(names), mask=y.numpy())


def _severity(tally: Tally) -> Tensor:
    return tally.wrong_share + 1 - tally.iou


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(1) / weights.sum(1).float().clamp(min=1e-12)
