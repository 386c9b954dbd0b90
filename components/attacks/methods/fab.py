"""The fast adaptive boundary attack."""

from __future__ import annotations

from math import isfinite
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from proofmark.components.attacks.attack import MinimalAttack
from proofmark.components.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.attacks.region import Region
    from proofmark.components.attacks.search import Search

_OVERSHOOT, _MOST_BIAS, _PULL_BACK = 1.05, 0.1, 0.9


class Fab(MinimalAttack):
    """Walks along the class boundary towards the sample (Croce and Hein, 2020)."""

    method: str = "fab"
    steps: PositiveInt = 100
    rivals: PositiveInt = 9
    """How many wrong classes to consider."""
    each_rival: bool = False
    """Run once against each of them, as AutoAttack does, instead of choosing the nearest at every step."""

    def run(self, search: Search) -> None:
        if self.each_rival and isfinite(search.region.eps):  # Within a budget, a broken sample is done.
            for rows, duels in search.each_rival(self.rivals):
                self._walk(search, rows, duels[:, None])
        elif len(rows := search.open_rows):
            for duels in search.duels(rows, self.rivals).split(1 if self.each_rival else self.rivals, 1):
                self._walk(search, rows, duels)

    def _walk(self, search: Search, rows: Tensor, duels: Tensor) -> None:
        from proofmark.components.attacks.boundary import nearest_plane
        from proofmark.components.threat import size

        region, budget = search.unlimited.region[rows].contiguous(), search.region.eps
        points, nearest = region.centre, torch.full((len(rows),), budget, device=rows.device)
        outputs = search.clean[rows]
        for _ in range(self.steps):
            points = _step(
                region,
                points,
                *nearest_plane(search, rows, points, duels, outputs if search.scores_tell else None),
            )
            outputs = search.scores(rows, points)
            wrong = ~search.goal.correct(outputs, search.y[rows])
            distance = size(points - region.centre, region.norm)
            reached = search.offer(rows, points, wrong & (distance <= nearest))
            nearest = torch.where(reached, distance, nearest)
            if wrong.any():
                points[wrong] = region.centre[wrong].lerp(points[wrong], _PULL_BACK)
                outputs[wrong] = search.scores(rows[wrong], points[wrong])
            if isfinite(budget) and reached.any():
                left = search.is_open(rows)
                rows, duels, region = rows[left], duels[left], region[left]
                points, outputs, nearest = points[left], outputs[left], nearest[left]
                if not len(rows):
                    return


def _step(region: Region, points: Tensor, gain: Tensor, gradient: Tensor) -> Tensor:
    """Onto the linearised boundary, leaning towards where the sample itself would reach it."""
    from proofmark.components.attacks.boundary import move_to_plane
    from proofmark.components.threat import per_sample, size

    gain = gain.nan_to_num()
    gain_at_centre = gain + (gradient * (region.centre - points)).flatten(1).sum(1)
    here = move_to_plane(region, points, gradient, -gain)
    home = move_to_plane(region, region.centre, gradient, -gain_at_centre)
    near, far = size(here, region.norm), size(home, region.norm)
    bias = per_sample((near / (near + far)).nan_to_num().clamp(max=_MOST_BIAS), points)
    return region.clip(
        points.add(here, alpha=_OVERSHOOT).lerp(region.centre.add(home, alpha=_OVERSHOOT), bias)
    )
