"""Boxes around objects."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Dataset
from proofmark.components.models.unsaturated import logit
from proofmark.components.problems.depiction import Box, Depiction
from proofmark.components.problems.matching import IOUS, Matched, match, overlaps
from proofmark.components.problems.structured import Loss, Structured, overturned
from proofmark.components.settings import ProblemKind

PER_CLASS, PER_IMAGE = 100, 300
"""How many of an image's boxes count towards its precision. The first is COCO's rule."""
_BEFORE_SUPPRESSION = 5000
_NEAR = 0.4
"""The IoU from which a candidate is taken to be about an object, since its box can still move."""
_RAISED, _RAISING = 100, 0.05
"""How many candidates are raised, and their weight. A larger one also raises those on true objects."""
_STILL_RANKS = 4.0
"""How many logits below the threshold a lost object's box goes on helping the precision."""


@dataclass(frozen=True)
class Detection(Structured):
    """Outputs hold six values for each candidate: left, top, right, bottom, score and class."""

    kind: ClassVar[ProblemKind] = "detection"

    threshold: float = 0.5
    """The score from which a box counts as reported."""
    suppression: float | None = None
    """The IoU above which a box gives way to a more confident one of its class."""
    known: tuple[int, ...] = ()
    """The classes that the data labels, if not all. Of the others, nothing says that a box is false."""
    tolerance: float | None = None
    """How many objects may be lost and boxes be false, together, in a correct answer."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("map", "map_50", "lost_objects", "false_boxes", *["accuracy"] * (self.tolerance is not None))

    def candidates(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """(N, candidates, 6), and which of them count."""
        every = outputs.unflatten(1, (-1, 6))
        counted = every[..., 5] >= 0
        if self.known:
            counted = torch.isin(every[..., 5], outputs.new_tensor(self.known))
        return every, counted

    def found(self, output: Tensor) -> Tensor:
        """One image's boxes, the most confident first. An answer with NaN or infinity in it has none."""
        (every,), (counted,) = self.candidates(output.detach().cpu()[None])
        kept = every[counted & (every[:, 4] > 0) & output.isfinite().all().cpu()]
        kept = kept[kept[:, 4].argsort(descending=True, stable=True)]
        if self.suppression is None:
            return kept
        from torchvision.ops import batched_nms

        kept = kept[:_BEFORE_SUPPRESSION]
        order = torch.arange(len(kept), 0, -1, dtype=torch.float64)
        # It keeps classes apart by shifting their boxes, which only works for boxes that begin above zero.
        boxes = kept[:, :4].double() - (kept[:, :4].min() if len(kept) else 0)
        return kept[batched_nms(boxes, order, kept[:, 5].long(), self.suppression)]

    def reported(self, output: Tensor) -> Tensor:
        found = self.found(output)
        return found[found[:, 4] >= self.threshold]

    def columns(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        images = [match(self.found(output), truth) for output, truth in zip(outputs, y.cpu(), strict=True)]
        lost, false, severity = np.array([*map(self._errors, images)]).reshape(-1, 3).T
        answered = outputs.isfinite().all(1).cpu().numpy()
        ranked = [(image, _ranked(image.classes)) for image in images]
        bits = 1 << np.arange(len(IOUS))
        return {
            "objects": np.array([len(image.objects) for image in images]),
            "lost_objects": lost.astype(int),
            "false_boxes": false.astype(int),
            "severity": np.where(answered, severity, np.inf),
            "correct": answered & (lost + false <= (self.tolerance or 0)),
            "object_classes": _cells(image.objects for image in images),
            "box_classes": _cells(image.classes[rows] for image, rows in ranked),
            "box_scores": _cells(image.scores[rows] for image, rows in ranked),
            "box_hits": _cells((image.hits[rows] @ bits).astype(np.int16) for image, rows in ranked),
            "box_excused": _cells((image.excused[rows] @ bits).astype(np.int16) for image, rows in ranked),
        }

    def _errors(self, image: Matched) -> tuple[int, int, float]:
        """Lost objects, false boxes, and the severity, which also weighs how well the true boxes rank."""
        reported, objects = image.scores >= np.float32(self.threshold), max(1, len(image.objects))
        lost = len(image.objects) - int(image.hits[reported, 0].sum())
        false = int((~image.hits & ~image.excused)[reported, 0].sum())
        precision = image.hits.cumsum(0) / np.maximum((~image.excused).cumsum(0), 1)
        quality = ((precision + image.scores[:, None]) * image.hits).sum() / (2 * len(IOUS) * objects)
        return lost, false, lost / objects + false / (false + objects) + 1 - quality

    def severity(self, outputs: Tensor, y: Tensor) -> Tensor:
        return torch.from_numpy(self.columns(outputs, y)["severity"])

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Errors are whole, so this is never near zero."""
        return torch.from_numpy(self.columns(outputs, y)["correct"] - 0.5).to(outputs.device)

    def leads(self, candidates: Tensor) -> Tensor:
        """How far each score is above the threshold, in logits."""
        return logit(candidates[..., 4]) - logit(candidates.new_tensor(self.threshold))

    def attack_loss(self, outputs: Tensor, y: Tensor, hiding: float = 1, inventing: float = 1) -> Tensor:
        """Lowers the candidates on true objects and moves them away, and raises the others."""
        every, counted = self.candidates(outputs)
        lead, crowd = self.leads(every), y[..., 5] > 0
        same = (every[..., 5, None] == y[:, None, :, 4]) & counted[..., None]
        near = overlaps(every[..., :4], y[..., :4], crowd) * same
        on_object = (near * ~crowd[:, None] - _NEAR).amax(2).relu() / (1 - _NEAR)
        held = (torch.nn.functional.softplus(lead + _STILL_RANKS) * on_object).sum(1)
        elsewhere = counted & (near.amax(2) < _NEAR)
        # A candidate on an object may yet become a false box, so it counts as one that is far from it.
        raised = overturned(lead).where(elsewhere, overturned(lead.new_tensor(-20.0)))
        return inventing * raised.topk(min(_RAISED, raised.shape[1])).values.sum(1) * _RAISING - hiding * held

    @property
    def further_losses(self) -> tuple[Loss, ...]:
        return partial(self.attack_loss, inventing=0), partial(self.attack_loss, hiding=0)

    def depict(self, output: Tensor, y: Tensor, data: Dataset) -> tuple[Depiction, Depiction]:
        image = match(self.found(output), y)
        lost, false, _ = self._errors(image)
        answer = Depiction(f"{lost} lost, {false} false", self.drawn(output, data))
        return answer, Depiction(f"{len(image.objects)} object(s)", true_boxes(y, data))

    def drawn(self, output: Tensor, data: Dataset) -> tuple[Box, ...]:
        rows = self.reported(output)[:PER_IMAGE].tolist()
        return tuple(Box(tuple(row[:4]), _name(row[5], data), row[4]) for row in rows)


def true_boxes(y: Tensor, data: Dataset) -> tuple[Box, ...]:
    rows = y[(y[:, 4] >= 0) & (y[:, 5] == 0)].tolist()
    return tuple(Box(tuple(row[:4]), _name(row[4], data)) for row in rows)


def _name(index: float, data: Dataset) -> str:
    return data.classes[int(index)] if index < len(data.classes) else str(int(index))


def _ranked(classes: np.ndarray) -> np.ndarray:
    """The first boxes of each class."""
    order = classes.argsort(kind="stable")
    place = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return np.sort(order[place < PER_CLASS])[:PER_IMAGE]


def _cells(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.fromiter(arrays, object)
