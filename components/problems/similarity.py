"""Finding a sample's like in a gallery, by embeddings."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.sampling import evenly
from proofmark.components.problems.depiction import Depiction, Neighbour
from proofmark.components.problems.structured import Loss, Structured
from proofmark.components.settings import ProblemKind

SHOWN = 3
_PAIRS = 2**24
"""How many pairs of a query and a gallery sample are in memory at once."""


@dataclass(frozen=True, eq=False)
class Similarity(Structured):
    """Outputs are embeddings. `y` holds the label, the query's own place in the gallery or −1, and its clean rank."""

    kind: ClassVar[ProblemKind] = "similarity"
    metrics: ClassVar[tuple[str, ...]] = ("recall_at_1", "recall_at_5", "rank_change")

    gallery: Dataset
    embeddings: Tensor
    labels: Tensor
    distance: Literal["cosine", "euclidean"] = "cosine"
    _moved: dict[tuple, Tensor] = field(default_factory=dict, repr=False)

    def nearness(self, outputs: Tensor) -> Tensor:
        """(N, gallery): higher is nearer."""
        key, cosine = (outputs.device, outputs.dtype), self.distance == "cosine"
        if key not in self._moved:
            gallery = self.embeddings.to(outputs)
            self._moved[key] = normalize(gallery, eps=1e-30) if cosine else gallery - self._middle.to(outputs)
        gallery = self._moved[key]
        if cosine:
            return normalize(outputs, eps=1e-30) @ gallery.T
        # The negative squared distance, less what all of a query's distances share.
        return 2 * (outputs - self._middle.to(outputs)) @ gallery.T - gallery.square().sum(1)

    @cached_property
    def _middle(self) -> Tensor:
        return self.embeddings.mean(0)

    @cached_property
    def _spread(self) -> float:
        """How much one sample's nearness to the others varies."""
        some = self.embeddings[evenly(len(self.embeddings), 64)].double()
        return float(self.nearness(some).std(1, correction=0).mean()) or 1.0

    def sides(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The nearness of the matches and of the others. Each is −∞ elsewhere, and at the query itself."""
        near, matches = self.nearness(outputs), self.labels.to(y.device) == y[:, :1]
        itself = torch.arange(near.shape[1], device=y.device) == y[:, 1:2]
        return near.masked_fill(~matches | itself, -torch.inf), near.masked_fill(matches | itself, -torch.inf)

    def standing(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The rank of the nearest match, from 1, and its lead over the nearest other. A tie goes against it."""
        ranks, leads, size = [], [], max(1, _PAIRS // len(self.labels))
        for queries, targets in zip(outputs.double().split(size), y.split(size), strict=True):
            matches, others = self.sides(queries, targets)
            best = matches.amax(1, keepdim=True)
            ranks.append(1 + (~(others < best) & (others != -torch.inf)).sum(1))
            leads.append((best[:, 0] - others.amax(1)).nan_to_num(-torch.inf, torch.inf, -torch.inf))
        return torch.cat(ranks), torch.cat(leads)

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.standing(outputs, y)[1]

    def correct(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.margin(outputs, y) > 0

    def severity(self, outputs: Tensor, y: Tensor) -> Tensor:
        return _severity(*self.standing(outputs, y))

    def attack_loss(self, outputs: Tensor, y: Tensor, softness: float = 0.05) -> Tensor:
        """The lead of the nearest others over the nearest matches."""
        matches, others = (side.clamp(min=-1e30) / self._spread for side in self.sides(outputs, y))
        return softness * ((others / softness).logsumexp(1) - (matches / softness).logsumexp(1))

    def _overtaken(self, outputs: Tensor, y: Tensor) -> Tensor:
        """A smooth rank."""
        matches, others = (side.clamp(min=-1e30) / self._spread for side in self.sides(outputs, y))
        return (2 * others - (20 * matches).logsumexp(1, keepdim=True) / 10).sigmoid().sum(1)

    @property
    def further_losses(self) -> tuple[Loss, ...]:
        return partial(self.attack_loss, softness=0.005), self._overtaken

    def columns(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        rank, lead = self.standing(outputs, y)
        columns = {
            "label": y[:, 0],
            "answered": lead > -torch.inf,
            "rank": rank,
            "rank_change": rank - y[:, 2],
            "severity": _severity(rank, lead),
            "correct": lead > 0,
        }
        return {name: values.numpy() for name, values in columns.items()}

    def depict(self, output: Tensor, y: Tensor, data: Dataset) -> tuple[Depiction, Depiction]:
        near = torch.maximum(*self.sides(output[None].double(), y[None]))[0]
        rows = near.topk(min(SHOWN, len(near) - 1)).indices.numpy()
        neighbours = tuple(
            Neighbour(x, _name(int(label), data), bool(label == y[0]))
            for x, label in zip(
                self.gallery.read(self.gallery.position[rows]), self.labels[rows], strict=True
            )
        )
        caption = f"first match at rank {int(self.standing(output[None], y[None])[0])}"
        return Depiction(caption, neighbours=neighbours), Depiction(_name(int(y[0]), data))


def _severity(rank: Tensor, lead: Tensor) -> Tensor:
    return rank - lead.atan() / torch.pi


def _name(label: int, data: Dataset) -> str:
    return data.classes[label] if data.classes else f"sample {label}"
