"""The `strong` attack: rounds of growing effort, each only for what the last left near to breaking.

Nearness is measured by progress: the share of a clean margin that a search has removed. 1 breaks the sample.
"""

from dataclasses import dataclass
from math import cos, pi

import torch
from torch import Tensor

from proofmark.components.attacks.adaptive_steps import run_apgd
from proofmark.components.attacks.ascent import Loss, PerSample, StepRule, Walk
from proofmark.components.attacks.climb import climb
from proofmark.components.attacks.losses import gain
from proofmark.components.attacks.random_search import Hunt
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Pass

RIVALS = 9
OPENING_STEPS = 10
GRADIENT_ROUNDS = ((4, 0.0), (16, 0.5), (50, 0.8), (100, 0.92), (100, 0.96))
"""Steps against a rival class, and the progress that a duel needs to enter the round."""
QUERY_ROUNDS = ((40, 0.0), (200, 0.25), (800, 0.42), (2500, 0.65), (5000, 0.8))
"""The query at which a round ends, and the progress that a sample needs to enter it."""
_SHORT = 20
_RIVALLED, _RIVALLED_SHARE = 0.75, 0.1
"""Gradients are suspect once random search makes this much of their progress, on this share of the samples."""
_QUERIES_PER_VALUE = 100


@dataclass
class _Duels(PerSample):
    rows: Tensor
    classes: Tensor
    progress: Tensor


class Cascade:
    def __init__(self, search: Search, effort: float) -> None:
        self._search, self._effort = search, effort
        self._progress = torch.zeros(len(search.y), device=search.device)
        """What gradients achieved on each sample."""

    def run(self) -> None:
        search, surrogate = self._search, self._search.surrogate
        if surrogate.has_gradients:
            self._follow_gradients("half")
            if len(search.open_rows) and surrogate.hides_steps:
                search.notes.add(
                    "The model rounds values, so it was also attacked with a straight-through gradient."
                )
                self._follow_gradients("straight_through")
        else:
            search.notes.add("The model has no gradients, so only gradient-free search ran.")
        if search.ledger.judge.model.random and surrogate.has_gradients:
            search.notes.add("The model is random, so gradients were averaged over many calls.")
        elif len(search.open_rows):
            self._query()

    def _follow_gradients(self, how: Pass) -> None:
        search = self._search
        for loss in search.losses:
            if len(rows := search.open_rows):
                self._climb(rows, OPENING_STEPS, loss, search.y[rows], how)
            if search.goal.graded:
                self._climb(rows, 50, loss, search.y[rows], how)
        if not search.goal.graded and len(rows := search.open_rows):
            classes = search.duels(rows, RIVALS)
            # Strongest rivals first: what they break is spared the rest.
            rows, classes = rows.repeat(classes.shape[1]), classes.transpose(0, 1).flatten(0, 1)
            self._duel(_Duels(rows, classes, torch.zeros_like(rows, dtype=torch.float32)), how)

    def _duel(self, duels: _Duels, how: Pass) -> None:
        search = self._search
        for number, (steps, needed) in enumerate(GRADIENT_ROUNDS):
            # A first look can mislead, so each sample's best duel always gets a second.
            favourite = (duels.progress >= self._progress[duels.rows]) & (number == 1)
            duels = duels[(duels.progress >= self._lowered(needed)) | favourite]
            for group in torch.arange(len(duels.rows), device=search.device).split(max(len(search.y), 64)):
                if len(group := group[search.is_open(duels.rows[group])]):
                    rows, classes = duels.rows[group], duels.classes[group]
                    best = self._climb(rows, steps, gain, classes, how)
                    progress = (1 - best / gain(search.clean[rows], classes)).nan_to_num(1.0, 1.0, 0.0)
                    duels.progress[group] = duels.progress[group].maximum(progress)
            self._progress.scatter_reduce_(0, duels.rows, duels.progress, "amax")

    def _climb(self, rows: Tensor, steps: int, loss: Loss, goals: Tensor, how: Pass) -> Tensor:
        """Each row's highest loss. Short climbs start at the sample, and long ones at random."""
        search = self._search
        if search.region.norm == "l1":  # Sparse steps move few values at a time.
            return run_apgd(search, rows, 2 * steps + 2, loss, goals, how)
        if steps > _SHORT:
            return run_apgd(search, rows, steps, loss, goals, how)
        return climb(
            search, rows, search.region.centre[rows], steps, _cosine_steps(steps), loss, goals, how=how
        ).loss

    def _query(self) -> None:
        search = self._search
        hunt, done = Hunt.begin(search, search.open_rows), 0
        most = _QUERIES_PER_VALUE * (hunt.point.shape[1:].numel() + 2)
        # Where gradients told nothing, nothing says that a sample is far from breaking.
        blind = search.dead_gradient | (self._progress <= 0)
        suspect = torch.zeros_like(blind)
        for until, needed in QUERY_ROUNDS:
            if search.goal.graded:
                hunt = (
                    hunt
                    if not done or not search.surrogate.has_gradients
                    else hunt[search.dead_gradient[hunt.rows]]
                )
            elif done:
                rows, own = hunt.rows, 1 - hunt.margin / search.goal.margin(search.clean, search.y)[hunt.rows]
                rivalled = own >= _RIVALLED * self._progress[rows]
                suspect[rows] |= rivalled | (
                    done == QUERY_ROUNDS[0][0] and rivalled.float().mean() >= _RIVALLED_SHARE
                )
                progress = torch.where(suspect[rows], own.maximum(self._progress[rows]), own)
                hunt = hunt[blind[rows] | ~(progress < self._lowered(needed))]
            before = len(hunt.rows)
            hunt, done = hunt.go_on(search, range(done, min(until, most))), until
            if len(hunt.rows) < before and search.surrogate.has_gradients:
                search.notes.add(
                    "Gradient-free search broke samples that gradients missed: they may be masked."
                )
            if not len(hunt.rows):
                return

    def _lowered(self, needed: float) -> float:
        return max(0.0, 1 - self._effort * (1 - needed)) or -torch.inf


def _cosine_steps(steps: int) -> StepRule:
    """From twice the budget, which reaches any corner, down to nearly nothing."""

    def rule(walk: Walk, step: int) -> Tensor:
        length = walk.region.eps * (1 + cos(pi * step / steps))
        return walk.region.project(
            walk.point.add(walk.region.direction(walk.gradient, walk.point), alpha=length)
        )

    return rule
