"""The attack that knows the detectors: it succeeds only with an input that is both accepted and wrong."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from proofmark.components.attacks.adaptive_steps import momentum_steps, sparse_steps
from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.climb import climb
from proofmark.components.attacks.methods.square import Square
from proofmark.components.attacks.search import Search
from proofmark.components.defences.guard import Guarding
from proofmark.components.problems.classification import pick, without

Aim = Callable[[Tensor, Tensor], Tensor]
"""From the model's own outputs and a goal for each sample: above 0 once the answer is wrong."""

_RIVALS = 3
_BEYOND = 0.05
"""How far past its threshold each part of the loss keeps pulling."""
_ROUTES = ((0.0, 1.0, 10.0), (2.0,))
"""The weight of the alarms in each climb from the sample: break the model and then hide, or both at once."""
_QUERIES_PER_STEP = 5


class Adaptive(Attack):
    """Gradient steps on the model and the alarms together, and then random search, in case gradients mislead."""

    steps: int = 40

    def run(self, search: Search) -> None:
        assert isinstance(search.goal, Guarding)
        gradients = search.surrogate.has_gradients
        for aim, goals in _aims(search, search.goal) if gradients else ():
            for route in _ROUTES:
                self._follow(search, search.goal, route, aim, goals)
        queries = _QUERIES_PER_STEP * self.steps * (1 if gradients else 10)
        Square(norm=self.norm, eps=self.eps, queries=queries).run(search)

    def _follow(
        self, search: Search, goal: Guarding, route: tuple[float, ...], aim: Aim, goals: Tensor
    ) -> None:
        rule = sparse_steps if self.norm == "l1" else momentum_steps
        points = search.region.centre.clone()
        for weight in route:
            if len(rows := search.open_rows):
                loss = partial(_loss, goal, aim, weight)
                found = climb(
                    search, rows, points[rows], self.steps, rule(self.steps), loss, goals[rows], how="exact"
                )
                points[rows] = found.point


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
