"""The `strong` attack: gradient rounds of growing effort, and then gradient-free ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from proofmark.components.attacks.adaptive_steps import run_apgd
from proofmark.components.attacks.ascent import Loss, PerSample, StepRule, Walk, falling
from proofmark.components.attacks.climb import Summit, climb
from proofmark.components.attacks.corners import climb_corners
from proofmark.components.attacks.losses import gain
from proofmark.components.attacks.pixelwise import attack_pixelwise
from proofmark.components.attacks.querying import Querying
from proofmark.components.attacks.random_search import hunting_losses
from proofmark.components.attacks.region import unit
from proofmark.components.attacks.rounds import DUELS, L1_DUELS, OPENING, POLISH, WEARING, Round
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Pass
from proofmark.components.problems.structured import Structured

RIVALS = 9
WORTH_SIEVING = 256
"""Open samples in a batch, below which building the verifier's graph costs more than it can save."""

_FEWEST_TOGETHER = 32


@dataclass
class _Duels(PerSample):
    rows: Tensor
    classes: Tensor
    point: Tensor
    progress: Tensor


class Cascade:
    def __init__(self, search: Search, effort: float) -> None:
        self._search, self._effort = search, effort
        self._progress = torch.zeros(len(search.y), device=search.device)
        """What gradients achieved on each sample."""

    def run(self) -> None:
        search, surrogate = self._search, self._search.surrogate
        if not search.goal.graded and len(rows := search.open_rows.cpu()) >= WORTH_SIEVING:
            batch = search.ledger.batch
            search.proven[rows] = surrogate.sieve.proven(search.threat, batch.x[rows], batch.y[rows])
        attack_pixelwise(search)
        if surrogate.has_gradients:
            self._follow_gradients("half")
            if len(search.open_rows) and surrogate.hides_steps:
                search.notes.add(
                    "The model rounds or saturates, so a straight-through gradient was tried too."
                )
                self._follow_gradients("straight_through")
        else:
            search.notes.add("The model has no gradients, so only gradient-free search ran.")
        rows, querying = search.open_rows, Querying(search, self._effort, self._progress)
        if search.ledger.judge.model.random and surrogate.has_gradients:
            search.notes.add("The model is random, so gradients were averaged over many calls.")
            rows = rows[querying.is_blind(rows)]  # Each query costs many calls too.
        for loss in hunting_losses(search) if len(rows) else ():
            querying.run(rows, loss)

    def _follow_gradients(self, how: Pass) -> None:
        search = self._search
        if isinstance(search.goal, Structured):
            self._wear_down(search.goal, how)
            return
        # A regressor has no margin to measure progress by, so every sample gets a restart.
        for stage in (OPENING, Round(0.0, 50)) if search.goal.graded else (OPENING,):
            for loss in search.losses:
                if len(rows := search.open_rows):
                    self._climb(stage, rows, search.region.centre[rows], loss, search.y[rows], how)
        climb_corners(search, how)
        if not search.goal.graded and len(rows := search.open_rows):
            classes = search.duels(rows, RIVALS, _precise(how))
            # Strongest rivals first: what they break is spared the rest.
            rows, classes = rows.repeat(classes.shape[1]), classes.transpose(0, 1).flatten(0, 1)
            self._duel(_Duels(rows, classes, search.region.centre[rows], self._progress[rows] * 0), how)

    def _wear_down(self, problem: Structured, how: Pass) -> None:
        """No sample is ever finished. Each loss gets a climb, and the worst input so far a fine one."""
        search, rows = self._search, self._search.open_rows
        search.read(rows, search.region.centre[rows], problem.attack_loss, search.y[rows], how=how)
        # Further on, a gradient also dies when nothing is left to break, which hides nothing.
        blind = search.dead_gradient.clone()
        for loss in (*problem.losses, *problem.further_losses):
            self._climb(WEARING, rows, search.region.centre[rows], loss, search.y[rows], how)
        for loss in problem.losses:
            self._climb(Round(0.0, 50), rows, search.region.centre[rows], loss, search.y[rows], how)
        worst = search.points(search.ledger.points[rows.cpu()])
        self._climb(POLISH, rows, worst, problem.attack_loss, search.y[rows], _precise(how))
        search.dead_gradient = blind

    def _duel(self, duels: _Duels, how: Pass) -> None:
        search, clean = self._search, self._search.clean_logits(_precise(how))
        for number, stage in enumerate(L1_DUELS if search.region.norm == "l1" else DUELS):
            # A first look can mislead, so each sample's best duel always gets a second.
            favourite = (duels.progress >= self._progress[duels.rows]) & (number == 1)
            duels = duels[
                (stage.admits(duels.progress, self._effort) | favourite) & search.is_open(duels.rows)
            ]
            every = torch.arange(len(duels.rows), device=search.device).repeat(stage.starts)
            for group in every.split(max(len(search.y), _FEWEST_TOGETHER)):
                if not len(group := group[search.is_open(duels.rows[group])]):
                    continue
                part = duels[group]
                summit = self._climb(stage, part.rows, part.point, gain, part.classes, how)
                progress = (1 - summit.loss / gain(clean[part.rows], part.classes)).nan_to_num(1, 1, 0)
                duels.progress.scatter_reduce_(0, group, progress, "amax")
                best = progress == duels.progress[group]
                duels.point[group[best]] = summit.point[best]
            self._progress.scatter_reduce_(0, duels.rows, duels.progress, "amax")

    def _climb(
        self, stage: Round, rows: Tensor, start: Tensor, loss: Loss, goals: Tensor, how: Pass
    ) -> Summit:
        if stage.stride is None:
            return run_apgd(self._search, rows, stage.steps, loss, goals, how)
        rule = _cosine_steps(stage.steps, stage.stride)
        return climb(self._search, rows, start, stage.steps, rule, loss, goals, how=how)


def _precise(how: Pass) -> Pass:
    return "exact" if how == "half" else how


def _cosine_steps(steps: int, stride: float) -> StepRule:
    """Steps along a running mean of gradients, falling to nearly nothing. A stride of 2 reaches any corner."""

    def rule(walk: Walk, step: int) -> Tensor:
        region, length = walk.region, stride * falling(step, steps)
        slope = walk.smoothed(unit(walk.gradient, "linf"), 0.5)
        if region.norm == "l1":
            # A dense step across the whole range does better here: the projection makes it sparse.
            return region.project(walk.point.addcmul(region.upper - region.lower, slope, value=length))
        return region.project(walk.point.add(region.direction(slope, walk.point), alpha=length * region.eps))

    return rule
