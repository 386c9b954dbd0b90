"""The `strong` attack: rounds of growing effort, each only for what the last left near to breaking.

Nearness is measured by progress: the share of a clean margin that a search has removed. 1 breaks the sample.
"""

from dataclasses import dataclass
from math import cos, pi
from typing import NamedTuple

import torch
from torch import Tensor

from proofmark.components.attacks.adaptive_steps import run_apgd
from proofmark.components.attacks.ascent import Loss, PerSample, StepRule, Walk
from proofmark.components.attacks.climb import Summit, climb
from proofmark.components.attacks.corners import climb_corners
from proofmark.components.attacks.losses import gain
from proofmark.components.attacks.pixelwise import attack_pixelwise
from proofmark.components.attacks.random_search import Hunt, hunting_losses
from proofmark.components.attacks.region import unit
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Pass
from proofmark.components.problems.structured import Structured


class Round(NamedTuple):
    needed: float
    """The progress that it takes to enter."""
    steps: int
    stride: float | None = None
    """The first step, in budgets, from the best point so far. Without it, APGD starts afresh at random."""
    starts: int = 1


RIVALS = 9
OPENING = Round(0.0, 10, 2.0)
WEARING, POLISH = Round(0.0, 20, 2.0), Round(0.0, 20, 0.5)
DUELS = (
    Round(0.0, 4, 2.0),
    Round(0.6, 12, 1.5),
    Round(0.82, 20, 0.5),
    Round(0.92, 50),
    Round(0.96, 30, 0.25),
)
L1_DUELS = (
    Round(0.0, 4, 2.0),
    Round(0.45, 12, 2.0),
    Round(0.62, 60),
    Round(0.72, 70, starts=2),
    Round(0.88, 80, starts=4),
    Round(0.96, 30, 0.5),
)
"""Which few values to move is a rugged choice, so in L1 a short climb says less, and restarts pay."""
QUERIES = (Round(0.0, 40), Round(0.25, 160), Round(0.42, 600), Round(0.65, 1700), Round(0.8, 2500))
RESTARTS = 3
WORTH_SIEVING = 256
"""Open samples in a batch, below which building the verifier's graph costs more than it can save."""

_FEWEST_TOGETHER = 32
_RIVALLED_EARLY, _RIVALLED_LATE = 0.6, 0.9
"""A sample's gradients are suspect once random search makes this much of their progress."""
_RIVALLED_SHARE = 0.1
"""If the first queries make this share of a batch suspect, all of it is."""
_QUERIES_PER_VALUE = 100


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
        rows = search.open_rows
        if search.ledger.judge.model.random and surrogate.has_gradients:
            search.notes.add("The model is random, so gradients were averaged over many calls.")
            rows = rows[self._is_blind(rows)]  # Each query costs many calls too.
        for loss in hunting_losses(search) if len(rows) else ():
            self._query(rows, loss)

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
            duels = duels[(self._is_near(duels.progress, stage) | favourite) & search.is_open(duels.rows)]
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

    def _query(self, rows: Tensor, loss: Loss) -> None:
        search, before = self._search, len(self._search.open_rows)
        hunt, done = Hunt.begin(search, rows, loss), 0
        most = self._effort * _QUERIES_PER_VALUE * (hunt.point.shape[1:].numel() + 2)
        suspect = torch.zeros_like(search.dead_gradient)
        first = torch.full_like(self._progress, torch.inf).index_copy(0, hunt.rows, hunt.margin)
        for stage in QUERIES:
            if done:
                hunt = hunt[self._worth_querying(hunt, stage, suspect)]
            if not len(hunt.rows) or done >= most:
                break
            if stage is QUERIES[-2] and len(again := hunt.rows[suspect[hunt.rows]]):
                # Random search settles on a local optimum early, so fresh starts find more than length does.
                Hunt.begin(search, again.repeat(RESTARTS), loss).go_on(search, range(done))
                hunt = hunt[search.is_open(hunt.rows)]
            hunt, done = hunt.go_on(search, range(done, done + stage.steps)), done + stage.steps
        if len(search.open_rows) < before and search.surrogate.has_gradients:
            search.notes.add("Gradient-free search broke samples that gradients missed: they may be masked.")
        if ((hunt.margin == first[hunt.rows]) & self._is_blind(hunt.rows)).any():
            search.notes.add(
                "Around some samples no score ever moved, so the search was blind and says little."
            )

    def _is_blind(self, rows: Tensor) -> Tensor:
        """Where gradients told nothing, nothing says that a sample is far from breaking."""
        search = self._search
        idle = not search.surrogate.has_gradients if search.goal.graded else self._progress[rows] <= 0
        return search.dead_gradient[rows] | idle

    def _worth_querying(self, hunt: Hunt, stage: Round, suspect: Tensor) -> Tensor:
        """Also marks in `suspect` the samples whose gradients may be masked."""
        search, rows = self._search, hunt.rows
        if search.goal.graded:
            return self._is_blind(rows)
        own, by_gradient = (
            1 - hunt.margin / search.goal.margin(search.clean, search.y)[rows],
            self._progress[rows],
        )
        first_look = stage is QUERIES[1]
        rivalled = own >= (_RIVALLED_EARLY if first_look else _RIVALLED_LATE) * by_gradient
        suspect[rows] |= rivalled | (first_look and rivalled.float().mean() >= _RIVALLED_SHARE)
        return self._is_blind(rows) | self._is_near(
            torch.where(suspect[rows], own.maximum(by_gradient), own), stage
        )

    def _is_near(self, progress: Tensor, stage: Round) -> Tensor:
        return ~(progress.clamp(min=0) < 1 - self._effort * (1 - stage.needed))


def _precise(how: Pass) -> Pass:
    return "exact" if how == "half" else how


def _cosine_steps(steps: int, stride: float) -> StepRule:
    """Steps along a running mean of gradients, falling to nearly nothing. A stride of 2 reaches any corner."""

    def rule(walk: Walk, step: int) -> Tensor:
        region, length = walk.region, stride * (1 + cos(pi * step / steps)) / 2
        slope = unit(walk.gradient, "linf")
        slope = walk.memory["slope"] = walk.memory.get("slope", slope).lerp(slope, 0.5)
        if (
            region.norm == "l1"
        ):  # A dense step across the whole range does better here: the projection makes it sparse.
            return region.project(walk.point.addcmul(region.upper - region.lower, slope, value=length))
        return region.project(walk.point.add(region.direction(slope, walk.point), alpha=length * region.eps))

    return rule
