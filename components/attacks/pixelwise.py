"""Proposals for a segmenter that treat each pixel on its own. They are exact if the model does so too."""

from itertools import product

import torch
from torch import Tensor

from proofmark.components.attacks.search import Search
from proofmark.components.problems.segmentation import Segmentation
from proofmark.components.threat import ORDER

_MOST_CHANNELS = 4
_OVERSHOOT = 1e-6
"""As a share of the value's range of magnitudes: a pixel must pass its threshold, not only reach it."""


def attack_pixelwise(search: Search) -> None:
    problem, rows = search.goal, search.open_rows
    if not isinstance(problem, Segmentation) or not len(rows):
        return
    if search.region.norm == "linf":
        search.offer(rows, _best_corners(search, problem, rows))
    elif search.surrogate.has_gradients:
        search.offer(rows, _cheapest_turns(search, problem, rows))


def _best_corners(search: Search, problem: Segmentation, rows: Tensor) -> Tensor:
    """Each pixel takes the corner of its colours at which it is most wrong. This needs no gradients."""
    region = search.region[rows]
    channels, best = region.centre.shape[1], region.centre
    ends = (False, True)
    highest = problem.leads(search.clean[rows], search.y[rows])
    for corner in product(ends, repeat=channels if channels <= _MOST_CHANNELS else 1):
        point = region.upper.where(torch.tensor(corner, device=search.device)[:, None, None], region.lower)
        leads = problem.leads(search.scores(rows, point), search.y[rows])
        best, highest = point.where((leads > highest).view_as(best[:, :1]), best), leads.maximum(highest)
    return best


def _cheapest_turns(search: Search, problem: Segmentation, rows: Tensor) -> Tensor:
    """Spends a shared budget on the right pixels that take the least to turn."""
    region, y, power = search.region[rows], search.y[rows], ORDER[search.region.norm]
    outputs, _, slope = search.read(rows, region.centre, lambda *both: problem.leads(*both).sum(1), y)
    assert slope is not None
    lead = problem.leads(outputs, y).view_as(y)[:, None]
    heading = slope * (region.room(region.centre, slope) > 0)
    if power == 1:  # Only the steepest channel is worth moving.
        heading = heading * torch.zeros_like(heading).scatter_(1, heading.abs().argmax(1, keepdim=True), 1.0)
    change = heading * (-lead / (heading * slope).sum(1, keepdim=True)).nan_to_num(0.0, 0.0, 0.0)
    change = change + heading.sign() * _OVERSHOOT * region.centre.abs().amax().clamp(min=1e-3)
    possible = (
        (lead <= 0)
        & (y[:, None] >= 0)
        & (change.abs() <= region.room(region.centre, change)).all(1, keepdim=True)
    )
    price = change.abs().double().pow(power).sum(1, keepdim=True).where(possible, torch.inf).flatten(1)
    cheapest, order = price.sort(1)
    paid = torch.zeros_like(price, dtype=torch.bool).scatter_(
        1, order, cheapest.cumsum(1) <= region.eps**power
    )
    return region.centre + change * paid.view_as(lead)
