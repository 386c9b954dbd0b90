"""APGD's step rules (Croce and Hein, 2020 and 2021): each sample adapts its own step size."""

from dataclasses import replace

import torch
from torch import Tensor

from proofmark.components.attacks.ascent import Loss, StepRule, Walk
from proofmark.components.attacks.climb import Summit, climb
from proofmark.components.attacks.region import sparse_signs
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Pass
from proofmark.components.threat import per_sample

_MOMENTUM = 0.25
_RISING_SHARE = 0.75
_L1_PHASES = ((3, 0.3), (2, 0.3), (1, 0.4))
"""The multiple of the budget, and the share of the steps, of each phase."""


def run_apgd(
    search: Search, rows: Tensor, steps: int, loss: Loss, goals: Tensor, how: Pass = "half"
) -> Summit:
    """One run from a random start."""
    if search.region.norm != "l1":
        start = search.region[rows].random_point(search.generator, on_surface=True)
        return climb(search, rows, start, steps, momentum_steps(steps), loss, goals, how=how)
    widest = replace(search.region[rows], eps=_L1_PHASES[0][0] * search.region.eps)
    points = widest.random_point(search.generator, on_surface=True)
    highest = torch.full_like(rows, torch.inf, dtype=torch.float32)
    for multiple, share in _L1_PHASES:
        if (left := search.is_open(rows)).any():
            region = replace(search.region[rows[left]], eps=multiple * search.region.eps)
            length, start = max(1, round(share * steps)), region.project(points[left])
            points[left], highest[left] = climb(
                search,
                rows[left],
                start,
                length,
                sparse_steps(length),
                loss,
                goals[left],
                how=how,
                region=region,
            )
    return Summit(points, highest)


def checkpoints(steps: int) -> dict[int, int]:
    """The steps at which the size may be halved, each with the gap since the last."""
    gap, shrink, least = (max(1, int(share * steps)) for share in (0.22, 0.03, 0.06))
    found, step = {}, gap
    while step <= steps:
        found[step] = gap
        gap = max(gap - shrink, least)
        step += gap
    return found


def momentum_steps(steps: int) -> StepRule:
    gaps = checkpoints(steps)

    def rule(walk: Walk, step: int) -> Tensor:
        memory, region = walk.memory, walk.region
        if step == 0:
            zero = torch.zeros_like(walk.loss)
            memory.update(size=zero + 2 * region.eps, rises=zero, halved=zero == 0, checked=walk.loss)
            memory.update(last_loss=walk.loss, last_point=walk.point)
        _keep_best_gradient(walk)
        memory["rises"] = memory["rises"] + (walk.loss > memory["last_loss"])
        if step in gaps:
            stalled = ~memory["halved"] & (walk.best_loss <= memory["checked"])
            halve = (memory["rises"] <= _RISING_SHARE * gaps[step]) | stalled
            memory.update(size=memory["size"] / (1 + halve), halved=halve, checked=walk.best_loss)
            memory["rises"] = torch.zeros_like(walk.loss)
            _return_to_best(walk, halve)
        point, direction = walk.point, region.direction(walk.gradient, walk.point)
        ahead = region.project(point.addcmul(direction, per_sample(memory["size"], point)))
        if step:
            ahead = region.project(ahead.lerp_(2 * point - memory["last_point"], _MOMENTUM))
        memory.update(last_loss=walk.loss, last_point=point)
        return ahead

    return rule


def sparse_steps(steps: int) -> StepRule:
    gap = max(1, int(0.04 * steps))

    def rule(walk: Walk, step: int) -> Tensor:
        memory, region = walk.memory, walk.region
        _keep_best_gradient(walk)
        if step == 0:
            ones = torch.ones_like(walk.loss)
            memory.update(size=ones * region.eps, moved=_moved_share(walk), share=_moved_share(walk) / 1.5)
        elif step % gap == 0:
            moved = _moved_share(walk)
            sparser = moved < 0.95 * memory["moved"]
            size = torch.where(sparser, region.eps, memory["size"] / 1.5).clamp(min=region.eps / 10)
            memory.update(size=size, moved=moved, share=moved / 1.5)
            _return_to_best(walk, sparser)
        # Values at the range's edge are pushed too, or the projection would wear them back.
        direction = sparse_signs(walk.gradient, memory["share"])
        return region.project(walk.point.addcmul(direction, per_sample(memory["size"], direction)))

    return rule


def _moved_share(walk: Walk) -> Tensor:
    return (walk.best_point != walk.region.centre).flatten(1).float().mean(1)


def _keep_best_gradient(walk: Walk) -> None:
    at_best = per_sample(walk.loss >= walk.best_loss, walk.point)
    walk.memory["best_gradient"] = torch.where(
        at_best, walk.gradient, walk.memory.get("best_gradient", walk.gradient)
    )


def _return_to_best(walk: Walk, which: Tensor) -> None:
    which = per_sample(which, walk.point)
    walk.point = torch.where(which, walk.best_point, walk.point)
    walk.gradient = torch.where(which, walk.memory["best_gradient"], walk.gradient)
