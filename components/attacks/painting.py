"""The search for a patch: the gradient says where it may pay, and a climb paints it."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from proofmark.components.attacks.ascent import Loss, StepRule, Walk, falling
from proofmark.components.attacks.climb import climb
from proofmark.components.attacks.region import Region, unit
from proofmark.components.attacks.search import Search
from proofmark.components.errors import InputError
from proofmark.components.patches import PatchThreat


def paint(search: Search, steps: int, tries: int, place: tuple[int, int] | None) -> None:
    assert isinstance(search.threat, PatchThreat)
    height, width = search.region.centre.shape[2:]
    if not (side := search.threat.side(search.region.centre)):
        search.notes.add(f"A share of {search.threat.eps:g} is less than a pixel, so it tests nothing.")
        return
    sides = min(side, height), min(side, width)
    if place and (place[0] + sides[1] > width or place[1] + sides[0] > height):
        raise InputError(
            f"A patch of side {side} at {list(place)} does not fit an image of {height}×{width}."
        )
    for loss in search.losses:
        if not len(rows := search.open_rows):
            return
        promise = _promise(search, rows, loss, sides)
        for attempt in range(tries):
            left = search.is_open(rows)
            if not len(rows := rows[left]):
                break
            promise = promise[left]
            corners = (
                rows.new_tensor(place[::-1]).expand(len(rows), 2) if place else _next_place(promise, side)
            )
            region = _within(search.region[rows], corners, sides)
            start = _start(region, search.generator) if attempt else region.centre
            climb(search, rows, start, steps, _strokes(steps), loss, region=region)


def _promise(search: Search, rows: Tensor, loss: Loss, sides: tuple[int, int]) -> Tensor:
    """(N, tops, lefts): how much a patch at each place would raise the loss, if the model were linear."""
    region = search.region[rows]
    slope = search.read(rows, region.centre, loss, search.y[rows], how="half").gradient
    assert slope is not None
    gain = (unit(slope, "linf").abs() * region.room(region.centre, slope)).sum(1, keepdim=True)
    return avg_pool2d(avg_pool2d(gain, (sides[0], 1), 1), (1, sides[1]), 1)[:, 0]


def _next_place(promise: Tensor, side: int) -> Tensor:
    """Each sample's best top and left. The places around it then become less promising."""
    corners = torch.stack(torch.unravel_index(promise.flatten(1).argmax(1), promise.shape[1:]), 1)
    reach = side // 2
    promise *= 1 - 0.7 * _square(promise, corners - reach, (2 * reach + 1, 2 * reach + 1))
    return corners


def _square(like: Tensor, corners: Tensor, sides: tuple[int, int]) -> Tensor:
    """(N, height, width), true within each sample's square."""
    down, across = (
        torch.arange(like.shape[axis - 2], device=like.device) - corners[:, axis, None] for axis in (0, 1)
    )
    return ((down >= 0) & (down < sides[0]))[:, :, None] & ((across >= 0) & (across < sides[1]))[:, None]


def _within(region: Region, corners: Tensor, sides: tuple[int, int]) -> Region:
    inside = _square(region.centre, corners, sides)[:, None]
    return replace(
        region,
        lower=region.lower.where(inside, region.centre),
        upper=region.upper.where(inside, region.centre),
    )


def _start(region: Region, generator: torch.Generator) -> Tensor:
    shares = region.centre.new_empty(region.centre.shape).uniform_(generator=generator)
    return region.lower + shares * (region.upper - region.lower)


def _strokes(steps: int) -> StepRule:
    """From half the range down to nearly nothing, along a running mean of gradients."""

    def rule(walk: Walk, step: int) -> Tensor:
        region, length = walk.region, falling(step, steps) / 2
        slope = walk.smoothed(unit(walk.gradient * (region.upper > region.lower), "l2"), 0.5)
        return region.clip(walk.point.addcmul(region.upper - region.lower, slope.sign(), value=length))

    return rule
