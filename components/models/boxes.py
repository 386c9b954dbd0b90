"""A detector's outputs as candidates: left, top, right, bottom, score and class."""

from dataclasses import dataclass

import torch
from torch import Tensor

from proofmark.components.errors import Unsupported
from proofmark.components.models.named import Head, Outputs
from proofmark.components.models.settings import Background, BoxFormat, BoxScores, Units
from proofmark.components.models.unsaturated import FLOOR, Unsaturated, logit

FINISHED = 300
"""How many candidates there is room for, if the model gives a varying number."""
_COMPARED = 20


@dataclass(frozen=True)
class Reading:
    """How a detector gives its answer."""

    boxes: str
    """The output that holds the boxes. Without `scores`, the further columns of its rows hold those."""
    scoring: BoxScores
    scores: str | None = None
    labels: str | None = None
    transposed: bool = False
    logits: bool = False
    background: Background = "none"
    format: BoxFormat = "xyxy"
    units: Units = "pixels"
    singly: bool = False

    def parts(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """The boxes as they are given, (N, candidates, 4), and the further columns of each."""

        def rows(name: str) -> Tensor:
            values = outputs[name].float()[None] if self.singly else outputs[name].float()
            return values[..., None] if values.ndim == 2 else values.flatten(2)

        boxes = rows(self.boxes).mT if self.transposed else rows(self.boxes)
        if self.scores is None:
            return boxes[..., :4], boxes[..., 4:]
        rest = rows(self.scores).mT if rows(self.scores).shape[1] != boxes.shape[1] else rows(self.scores)
        if self.scoring == "labelled":
            rest = torch.cat([rest, rows(self.labels) if self.labels else torch.zeros_like(rest)], 2)
        return boxes, rest

    def classes(self, outputs: Outputs) -> int | None:
        """How many classes it tells apart, if its shape says."""
        columns = self.parts(outputs)[1].shape[2]
        if self.scoring == "labelled":
            return None
        return max(1, columns - (self.scoring == "objectness") - (self.background == "last"))

    def __str__(self) -> str:
        scores = {
            "labelled": "a score and a class",
            "objectness": "objectness and class scores",
            "classes": "class scores",
        }[self.scoring]
        background = f", the background {self.background}" * (self.background != "none")
        return f"{self.format} boxes in {self.units}, with {scores}{' as logits' * self.logits}{background}"


class BoxHead(Head):
    """Each candidate stands for its best class. Class −1 is no candidate."""

    def __init__(self, reading: Reading, size: tuple[int, ...], room: int = FINISHED) -> None:
        super().__init__()
        self.reading, self.size, self.room = reading, size, room
        self.saturates, self.singly = not reading.logits, reading.singly

    def forward(self, outputs: Outputs) -> Tensor:
        given, rest = self.reading.parts(outputs)
        with Unsaturated():
            score, label = self._best(rest)
        candidates = torch.cat([self._corners(given), score[..., None], label[..., None].to(score)], 2)
        if self.reading.scoring == "labelled":
            if score.shape[1] > self.room:
                candidates = candidates.take_along_dim(score.topk(self.room).indices[..., None], 1)
            empty = candidates.new_tensor([0, 0, 0, 0, 0, -1])
            candidates = torch.cat(
                [candidates, empty.expand(len(score), self.room - candidates.shape[1], 6)], 1
            )
        return candidates.flatten(1)

    def _best(self, rest: Tensor) -> tuple[Tensor, Tensor]:
        reading = self.reading
        if reading.scoring == "labelled":
            return rest[..., 0].sigmoid() if reading.logits else rest[..., 0], rest[..., 1].detach()
        if reading.logits:
            rest = rest.sigmoid() if reading.background == "none" else rest.softmax(2)
        if reading.scoring == "objectness":
            rest = rest[..., :1] * rest[..., 1:] if rest.shape[2] > 1 else rest
        first = int(reading.background == "first")
        classes = rest[..., first : -1 if reading.background == "last" else None]
        score, label = classes.max(2)
        if reading.background == "none" and classes.shape[2] > 1:
            score = _yielding(score, classes.scatter(2, label[..., None], 0.0).amax(2))
        return score, label + first

    def _corners(self, given: Tensor) -> Tensor:
        start, rest, form = given[..., :2], given[..., 2:], self.reading.format
        if form == "cxcywh":
            given = torch.cat([start - rest / 2, start + rest / 2], 2)
        elif form == "xywh":
            given = torch.cat([start, start + rest], 2)
        elif form == "yxyx":
            given = torch.cat([start.flip(2), rest.flip(2)], 2)
        return given * given.new_tensor(self.size[::-1] * 2) if self.reading.units == "shares" else given

    def compare(self, found: Tensor, expected: Tensor, what: str) -> None:
        """Rounding may swap two boxes or two classes, so each of the surest boxes needs only its like."""
        scale = 1 / max(self.size)
        ours, theirs = (
            each.unflatten(1, (-1, 6))[..., :5] * each.new_tensor([*[scale] * 4, 1])
            for each in (found, expected)
        )
        surest = theirs.take_along_dim(
            theirs[..., 4].topk(min(_COMPARED, theirs.shape[1])).indices[..., None], 1
        )
        gap = (surest[:, :, None] - ours[:, None]).abs().amax(3).amin(2)
        if not (gap <= 2e-3).float().mean() >= 0.9:
            raise Unsupported(f"{what} gives other boxes than the model's own runtime")


def _yielding(score: Tensor, rival: Tensor) -> Tensor:
    """The same score, whose gradient knows that an object is also lost when another class overtakes it."""
    own, other = score.detach(), logit(rival)
    weight = (own * (1 - own) + FLOOR) * (other.detach() - logit(own)).sigmoid()
    return score - weight * (other - other.detach())
