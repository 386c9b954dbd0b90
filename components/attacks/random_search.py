"""Search that needs only scores: keep a proposal if it lowers the margin."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from proofmark.components.attacks.ascent import Loss, PerSample
from proofmark.components.attacks.region import Region
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.windows import Windows


def hunting_losses(search: Search) -> tuple[Loss, ...]:
    """What to hunt for, each in turn."""
    return search.losses if search.goal.graded else (lambda outputs, y: -search.goal.margin(outputs, y),)


@dataclass
class Hunt(PerSample):
    """Unbroken samples with the best point so far, so that a search can be paused and thinned."""

    rows: Tensor
    region: Region
    point: Tensor
    margin: Tensor
    loss: Loss
    """The margin is its negative."""
    ties: Tensor
    """How many queries left the margin as it was."""

    @classmethod
    def begin(cls, search: Search, rows: Tensor, loss: Loss) -> Self:
        region = search.region[rows].contiguous()
        start = Windows(region.centre.shape[1:], search.generator).start(region)
        margin = start.new_full((len(rows),), torch.inf)
        return cls(rows, region, start, margin, loss, torch.zeros_like(rows))._try(search, start)

    def go_on(self, search: Search, queries: range) -> Self:
        """The queries' numbers set the size of the windows, which shrink as they grow."""
        hunt, windows = self, Windows(self.point.shape[1:], search.generator)
        for query in queries:
            if not len(hunt.rows):
                break
            hunt = hunt._try(search, windows.propose(hunt.region, hunt.point, query))
        search.offer_last(hunt.rows, hunt.point)
        return hunt[search.is_open(hunt.rows)]

    def _try(self, search: Search, proposal: Tensor) -> Self:
        outputs = search.scores(self.rows, proposal)
        margin = (-self.loss(outputs, search.y[self.rows])).nan_to_num(-torch.inf)
        # Equal margins are accepted too, so that the search drifts across the flat steps of a tree.
        better = (margin <= self.margin).nonzero().squeeze(1)
        self.point.index_copy_(0, better, proposal.index_select(0, better))
        self.ties += margin == self.margin
        self.margin = margin.minimum(self.margin)
        if search.goal.graded or not (promising := margin <= 0).any():
            return self
        search.offer(self.rows, proposal, promising)
        return self[search.is_open(self.rows)]
