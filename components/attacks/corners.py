"""The mean error of several outputs has many summits. The model's linear part shows which is the highest."""

from functools import partial
from itertools import product

import torch
from torch import Tensor

from proofmark.components.attacks.ascent import fixed_steps
from proofmark.components.attacks.climb import climb
from proofmark.components.attacks.region import Region
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Pass
from proofmark.components.problems.regression import Regression, mean_error

STARTS = 32
_TURNS, _STEPS = 12, 10
_SLOPE_VALUES = 2**22
_MOST_OUTPUTS = 1024
"""The slopes cost a backward pass for each output."""


def climb_corners(search: Search, how: Pass) -> None:
    """For each reported mean error: find the linear model's worst input, and climb on from there."""
    problem, count = search.goal, search.clean.shape[1]
    if not isinstance(problem, Regression) or not 1 < count <= _MOST_OUTPUTS:
        return
    size = max(1, _SLOPE_VALUES // (max(count, STARTS) * search.region.centre[0].numel()))
    for rows in search.open_rows.split(size):
        region = search.region[rows]
        reading = search.surrogate.read(
            search.inputs(region.centre), _errors, search.y[rows, None], True, how
        )
        assert reading.gradient is not None
        slopes = search.inputs(reading.gradient.nan_to_num(0.0, 0.0, 0.0)).flatten(2)
        for part, power in product(problem.wide_parts(count), (1, 2)):
            start = _worst_corner(region, slopes[:, part], reading.loss[:, part].nan_to_num(0.0), power)
            loss = partial(mean_error, part=part, power=power)
            climb(search, rows, start, _STEPS, fixed_steps(0.25 * region.eps), loss, how=how)


def _errors(outputs: Tensor, y: Tensor) -> Tensor:
    """The third axis of `y` tells the surrogate that one forward pass serves several backward ones."""
    return outputs - y[:, 0]


def _worst_corner(region: Region, slopes: Tensor, clean_errors: Tensor, power: int) -> Tensor:
    """From many starts, take turns: the input that pushes the outputs furthest, then where their errors lie."""
    pushes = _first_pushes(clean_errors.shape[1], power).to(slopes).expand(len(slopes), -1, -1)
    each = torch.arange(len(slopes), device=slopes.device)
    wide = region[each.repeat_interleave(pushes.shape[1])].contiguous()

    def errors_at(points: Tensor) -> Tensor:
        return clean_errors[:, None] + (points - wide.centre).reshape(*pushes.shape[:2], -1) @ slopes.mT

    for _ in range(_TURNS):
        heading = wide.direction((pushes @ slopes).view(wide.centre.shape), wide.centre, share=0.0)
        points = wide.project(wide.centre.add(heading, alpha=wide.eps))
        if power == 2 and region.norm == "linf":
            points = _with_best_flip(wide, points, errors_at(points), slopes)
        errors = errors_at(points)
        before, pushes = pushes, errors.sign() if power == 1 else errors
        if torch.equal(before, pushes):
            break
    return points.unflatten(0, pushes.shape[:2])[each, errors.abs().pow(power).sum(2).argmax(1)]


def _with_best_flip(box: Region, points: Tensor, errors: Tensor, slopes: Tensor) -> Tensor:
    """Moving one value to its other end can raise a squared error although its slope says otherwise."""
    steps = (box.lower + box.upper - 2 * points).reshape(*errors.shape[:2], -1)
    gains = steps * (2 * errors @ slopes + steps * slopes.square().sum(1, keepdim=True))
    best, which = gains.max(2, keepdim=True)
    return points + (steps * torch.zeros_like(steps).scatter_(2, which, (best > 0).to(steps))).view(
        points.shape
    )


def _first_pushes(count: int, power: int) -> Tensor:
    """Directions for the outputs. The mean absolute error needs only signs, so a few outputs get them all."""
    if power == 1 and 2**count <= STARTS:
        return torch.tensor([*product((1.0, -1.0), repeat=count)])
    half = torch.randn(STARTS // 2, count, generator=torch.Generator().manual_seed(0))
    half[0] = 1
    return torch.cat([half, -half, torch.zeros(1, count)])
