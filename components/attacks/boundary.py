"""What the minimum-norm attacks share: the nearest linearised boundary, and the way back towards the sample."""

import torch
from torch import Tensor

from proofmark.components.attacks.losses import gains
from proofmark.components.attacks.region import Region
from proofmark.components.attacks.search import Search
from proofmark.components.settings import Norm
from proofmark.components.threat import ORDER, per_sample

_DUAL = {"linf": "l1", "l2": "l2", "l1": "linf"}
_NEWTON_STEPS = 30
_ON_TIME = 0.7


def nearest_plane(
    search: Search, rows: Tensor, points: Tensor, duels: Tensor, outputs: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The gain and its gradient for the duel whose linearised boundary is nearest.

    Given the exact `outputs` at the points, half precision serves for the gradient.
    """
    _, values, gradients = search.read(rows, points, gains, duels, how="exact" if outputs is None else "half")
    assert gradients is not None
    values, gradients = values if outputs is None else gains(outputs, duels), gradients.contiguous()
    if duels.shape[1] == 1:
        return values[:, 0], gradients[:, 0]
    slopes = torch.linalg.vector_norm(gradients.flatten(2), ORDER[_DUAL[search.region.norm]], dim=2)
    nearest = (values.abs() / slopes).nan_to_num(torch.inf).argmin(1)
    every = torch.arange(len(rows), device=rows.device)
    return values[every, nearest], gradients[every, nearest]


def move_to_plane(region: Region, points: Tensor, normal: Tensor, rise: Tensor) -> Tensor:
    """The least-norm move within the region's box that changes `normal · x` by `rise`, or comes nearest to it."""
    scale = normal.flatten(1).abs().amax(1, keepdim=True).clamp(min=torch.finfo(normal.dtype).tiny)
    heading = (normal.flatten(1) * (rise.sign()[:, None] / scale)).view(normal.shape)
    room = region.room(points, heading).flatten(1)
    lengths = _lengths(region.norm, heading.abs().flatten(1), room, rise.abs()[:, None] / scale)
    return heading.sign() * lengths.view(points.shape)


def _lengths(norm: Norm, slope: Tensor, room: Tensor, needed: Tensor) -> Tensor:
    if norm == "l1":  # The steepest values go all the way, in turn.
        slope, order = slope.sort(descending=True)
        room = room.gather(1, order).minimum((needed / slope).nan_to_num(0.0))
        before = (slope * room).cumsum(1) - slope * room
        return torch.empty_like(room).scatter_(
            1, order, ((needed - before) / slope).nan_to_num(0.0).relu().minimum(room)
        )
    # The rise is concave in the common factor, so Newton's method closes in from below.
    pace = slope if norm == "l2" else slope.sign()
    weight, factor, lengths = slope * pace, torch.zeros_like(needed), torch.zeros_like(room)
    for _ in range(_NEWTON_STEPS):
        missing = needed - (slope * lengths).sum(1, keepdim=True)
        rate = (weight * (room - lengths).sign_()).sum(1, keepdim=True)
        unfinished = (missing > 1e-4 * needed) & (rate > 0)
        if not unfinished.any():
            break
        factor = factor + torch.where(unfinished, missing / rate, 0.0).nan_to_num(0.0)
        lengths = (factor * pace).clamp_(max=room)
    return lengths


def is_late(step: int, steps: int) -> bool:
    """In the last part of its steps, an attack may trade nearness for breaking at all."""
    return step >= _ON_TIME * steps


def draw_in(search: Search, rows: Tensor, halvings: int) -> None:
    """Bisect between each broken sample and its example, since the last step overshoots the boundary."""
    if not len(rows := rows[~search.is_open(rows)]) or not halvings:
        return
    inside, outside = search.region.centre[rows], search.points(search.ledger.points[rows.cpu()])
    for _ in range(halvings):
        middle = (inside + outside) / 2
        holds = per_sample(search.goal.correct(search.scores(rows, middle), search.y[rows]), middle)
        inside, outside = torch.where(holds, middle, inside), torch.where(holds, outside, middle)
    search.offer(rows, outside)
