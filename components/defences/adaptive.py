"""The attack that knows the detectors: it succeeds only with an input that is both accepted and wrong."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from proofmark.components.attacks.adaptive_steps import momentum_steps, sparse_steps
from proofmark.components.attacks.ascent import StepRule, Walk, falling
from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.climb import climb
from proofmark.components.attacks.methods.square import Square
from proofmark.components.attacks.region import unit
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Pass
from proofmark.components.defences.guard import Guarding
from proofmark.components.problems.classification import pick, without

Aim = Callable[[Tensor, Tensor], Tensor]
"""From the model's own outputs and a goal for each sample: above 0 once the answer is wrong."""

_RIVALS = 3
_BEYOND = 0.05
"""How far past its threshold each part of the loss keeps pulling."""
_QUERIES_PER_STEP = 5
_PROBES, _SAME_SLOPE = 8, 0.05


class Adaptive(Attack):
    """Gradient steps on the model and the alarms together, and then random search, in case gradients mislead."""

    steps: int = 40

    def run(self, search: Search) -> None:
        assert isinstance(search.goal, Guarding)
        gradients = search.surrogate.has_gradients
        if gradients:
            aims = [*_aims(search, search.goal)]
            passes = _passes(search, search.goal, *aims[0])
            for how, (aim, goals), (rule, weights) in product(passes, aims, self._routes):
                self._follow(search, rule, weights, aim, goals, how)
        queries = _QUERIES_PER_STEP * self.steps * (1 if gradients else 10)
        Square(norm=self.norm, eps=self.eps, queries=queries).run(search)

    @property
    def _routes(self) -> list[tuple[StepRule, tuple[float, ...]]]:
        """Each goes from the sample, with one climb for each weight of the alarms."""
        steepest = (sparse_steps if self.norm == "l1" else momentum_steps)(self.steps)
        narrow, broad = (_quiet_steps(self.steps, spread) for spread in (False, True))
        return [(narrow, (2.0,)), (broad, (2.0,)), (narrow, (0.3, 3.0)), (steepest, (0.0, 1.0, 10.0))]

    def _follow(
        self, search: Search, rule: StepRule, weights: tuple[float, ...], aim: Aim, goals: Tensor, how: Pass
    ) -> None:
        assert isinstance(search.goal, Guarding)
        points = search.region.centre.clone()
        for weight in weights:
            if len(rows := search.open_rows):
                loss = partial(_loss, search.goal, aim, weight)
                points[rows] = climb(
                    search, rows, points[rows], self.steps, rule, loss, goals[rows], how=how
                ).point


def _passes(search: Search, goal: Guarding, aim: Aim, goals: Tensor) -> tuple[Pass, ...]:
    """Also straight through, if the model rounds. The surrogate cannot tell, since the alarms keep their slopes."""
    x, loss = search.inputs(search.region.centre[:_PROBES]), partial(_loss, goal, aim, 0.0)

    def slope(how: Pass) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            gradient = search.surrogate.read(x, loss, goals[:_PROBES], True, how).gradient
        assert gradient is not None
        return gradient

    exact, through = slope("exact"), slope("straight_through")
    same = (exact - through).norm() <= _SAME_SLOPE * through.norm()
    return ("exact",) if same else ("straight_through", "exact")


def _quiet_steps(steps: int, spread: bool) -> StepRule:
    """Moves each value in proportion to its slope.

    Steps along the slope's signs move even the values that hardly matter, and that noise is what detectors see.
    """

    def rule(walk: Walk, step: int) -> Tensor:
        region = walk.region
        slope = walk.smoothed(unit(walk.gradient * (region.room(walk.point, walk.gradient) > 0), "l2"), 0.25)
        heading = unit(slope, region.norm)
        if spread and region.norm == "linf":
            heading = (unit(slope, "l2") * slope[0].numel() ** 0.5).clamp(-1, 1)
        length = (0.25 if spread else 1.0) * region.eps * falling(step, steps)
        return region.project(walk.point.add(heading, alpha=length))

    return rule


def _loss(goal: Guarding, aim: Aim, weight: float, outputs: Tensor, goals: Tensor) -> Tensor:
    answers, alarms = goal.parts(outputs)
    progress = aim(answers, goals) / goal.typical_margin
    return progress.clamp(max=_BEYOND) - weight * (alarms + _BEYOND).relu().sum(1) if weight else progress


def _aims(search: Search, goal: Guarding) -> Iterator[tuple[Aim, Tensor]]:
    answers = goal.parts(search.clean)[0]
    if search.y.is_floating_point():
        tolerance = getattr(goal.task, "tolerance", None) or 0.0
        for sign in (1.0, -1.0):
            yield partial(_overshoot, sign, tolerance), search.y
        return
    rivals = answers if goal.task is None else without(answers, search.y)
    for rival in rivals.topk(min(_RIVALS, answers.shape[1] - 1)).indices.unbind(1):
        yield _lead, rival


def _lead(logits: Tensor, rival: Tensor) -> Tensor:
    return pick(logits, rival) - without(logits, rival).amax(1)


def _overshoot(sign: float, tolerance: float, values: Tensor, y: Tensor) -> Tensor:
    return torch.amax(sign * (values - y), 1) - tolerance
