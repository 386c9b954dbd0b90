"""The gradient-free rounds of `strong`. They go on where they get somewhere, or where the gradients are in doubt."""

from dataclasses import dataclass

import torch
from torch import Tensor

from proofmark.components.attacks.ascent import Loss
from proofmark.components.attacks.random_search import Hunt
from proofmark.components.attacks.rays import Rays
from proofmark.components.attacks.rounds import QUERIES, RAYS, Round
from proofmark.components.attacks.search import Search

_RESTARTS = 3
_RIVALLED_EARLY, _RIVALLED_LATE = 0.6, 0.9
"""A sample's gradients are suspect once random search makes this much of their progress."""
_RIVALLED_SHARE = 0.1
"""If the first queries break this share of a batch or make it suspect, all of it is suspect."""
_QUERIES_PER_VALUE = 100
_FLAT_SHARE = 0.9
"""Of a sample's queries. If more leave its score as it was, scores do not show the way."""


@dataclass(frozen=True)
class Querying:
    search: Search
    effort: float
    by_gradient: Tensor
    """The progress that gradients made on each sample."""

    def run(self, rows: Tensor, loss: Loss) -> None:
        search, before = self.search, len(self.search.open_rows)
        hunt, done = self._hunt(rows, loss)
        flat = hunt.rows[(hunt.ties > _FLAT_SHARE * done) & self.is_blind(hunt.rows)]
        if len(flat) and search.goal.graded:
            search.notes.add(
                "Around some samples the scores hardly moved, so the search was blind and says little."
            )
        elif len(flat):
            search.notes.add(
                "Around some samples the scores hardly moved, so the search went by decisions alone."
            )
            self._follow_rays(flat)
        if len(search.open_rows) < before and search.surrogate.has_gradients:
            search.notes.add("Gradient-free search broke samples that gradients missed: they may be masked.")

    def is_blind(self, rows: Tensor) -> Tensor:
        """Where gradients told nothing, nothing says that a sample is far from breaking."""
        search = self.search
        idle = not search.surrogate.has_gradients if search.goal.graded else self.by_gradient[rows] <= 0
        return search.dead_gradient[rows] | idle

    @property
    def _most(self) -> float:
        return self.effort * _QUERIES_PER_VALUE * (self.search.region.centre.shape[1:].numel() + 2)

    def _hunt(self, rows: Tensor, loss: Loss) -> tuple[Hunt, int]:
        """What is left of the hunt, and after how many queries."""
        search = self.search
        hunt, done = Hunt.begin(search, rows, loss), 0
        suspect = torch.zeros_like(search.dead_gradient)
        for stage in QUERIES:
            if done:
                hunt = hunt[self._worth_querying(hunt, stage, suspect, len(rows))]
            if not len(hunt.rows) or done >= self._most:
                break
            if stage is QUERIES[-2] and len(again := hunt.rows[suspect[hunt.rows]]):
                # Random search settles on a local optimum early, so fresh starts find more than length does.
                Hunt.begin(search, again.repeat(_RESTARTS), loss).go_on(search, range(done))
                hunt = hunt[search.is_open(hunt.rows)]
            hunt, done = hunt.go_on(search, range(done, done + stage.steps)), done + stage.steps
        return hunt, done

    def _worth_querying(self, hunt: Hunt, stage: Round, suspect: Tensor, began: int) -> Tensor:
        """Also marks in `suspect` the samples whose gradients may be masked."""
        search, rows = self.search, hunt.rows
        if search.goal.graded:
            return self.is_blind(rows)
        own = 1 - hunt.margin / search.goal.margin(search.clean, search.y)[rows]
        first_look, by_gradient = stage is QUERIES[1], self.by_gradient[rows]
        rivalled = own >= (_RIVALLED_EARLY if first_look else _RIVALLED_LATE) * by_gradient
        suspect[rows] |= rivalled | (first_look and began - (~rivalled).sum() >= _RIVALLED_SHARE * began)
        progress = torch.where(suspect[rows], own.maximum(by_gradient), own)
        return self.is_blind(rows) | stage.admits(progress, self.effort)

    def _follow_rays(self, rows: Tensor) -> None:
        rays, done = Rays.begin(self.search, rows), 0
        for stage in RAYS:
            if done < self._most:
                rays = rays[stage.admits(rays.progress, self.effort)]
                rays, done = rays.go_on(self.search, range(done, done + stage.steps)), done + stage.steps
