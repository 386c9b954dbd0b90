"""The search for counterexamples: random points, then projected gradient descent on each open case."""

import numpy as np
import torch
from torch import Tensor

from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.task import Task

_ENTRIES = 2**21
"""The most values that a batch may hold in one layer."""
_FEW_INPUTS = 32


def probe(task: Task) -> None:
    """Try the centre and a few random points."""
    task.probed = True
    region = task.region.single
    centre = region.centre if region.ball is None else region.ball.centre
    count = max(1, min(256, 2**14 // task.network.width))
    task.offer(torch.cat([centre, _draw(task, count)]))


def attack(task: Task, effort: int) -> None:
    """Each step of `effort` takes two to four times as long."""
    network, region = task.network.single, task.region.single
    x, members = _starts(task, 2**effort)
    # With few inputs, many short runs find more than a few long ones.
    steps = min(8 * 2**effort, 16 if len(task.region.free) < _FEW_INPUTS else 100)
    first = torch.logspace(0, -1, len(x), device=x.device)[:, None] if len(x) > len(task.cases) else 1.0
    for step in range(steps + 1):
        task.deadline.check()
        trace = network.trace(x)
        scores, row = trace[-1].masked_fill(~members, -torch.inf).max(1, keepdim=True)
        if step % 2 == 0:
            task.offer(x, scores[:, 0])
        slope = network.gradient(trace, torch.zeros_like(trace[-1]).scatter_(1, row, 1.0)).nan_to_num_()
        x = region.project(x - stride(region, slope, x) * (first * 0.03 ** (step / steps)))


def _starts(task: Task, multiple: int) -> tuple[Tensor, Tensor]:
    """The best of many random points for each case, and the margins of each one's case."""
    task.deadline.check()
    room = max(1, _ENTRIES // max(task.network.width, int(task.cases.sum())))
    count = min(room, multiple * max(len(task.cases), min(64, 2**13 // task.network.width)))
    x = _draw(task, min(room, 32 * count) if len(task.region.free) < _FEW_INPUTS else count)
    worst = task.worst(task.network.single(x))
    task.offer(x, worst.amin(1))
    case = worst.amin(0).argsort()[:count]
    x = x[worst[:, case].topk(count // len(case), 0, largest=False).indices.ravel()]
    return x, task.cases[case].repeat(len(x) // len(case), 1)


def stride(region: Region, slope: Tensor, x: Tensor) -> Tensor:
    """The steepest step that is as long as the region's radius."""
    if region.ball is None:
        return slope.sign() * region.radius
    return (x if region.ball.norm == "l1" else region.ball.centre) - region.minimiser(slope)


def _draw(task: Task, count: int) -> Tensor:
    """Random points. Many lie on faces and corners, where a linear piece has its extremes."""
    region, free = task.region.single, task.region.free
    noise = torch.from_numpy(task.random.random((count, len(free)), np.float32)).to(free.device) * 2 - 1
    stretch = torch.linspace(1, 2, count, device=free.device)[:, None] ** 2
    x = region.centre.repeat(count, 1)
    x[:, free] += noise * stretch * region.radius[:, free]
    return region.project(x)
