"""Search that needs only decisions (after Chen and Gu, 2020).

A point within the budget names a direction. The nearer the model turns along that ray, the better the point.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from proofmark.components.attacks.ascent import PerSample
from proofmark.components.attacks.region import Region
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.windows import Windows, to_surface
from proofmark.components.threat import per_sample

_REACHES = [2.0**power for power in range(9)]
_GUIDES = 8
_LEAST_PULL, _MOST_PULL = 1e-4, 0.25


@dataclass
class Rays(PerSample):
    rows: Tensor
    region: Region
    whole_range: Region
    point: Tensor
    reach: Tensor
    """At how many times the point's change the model is wrong. At 1 the sample is broken."""
    pull: Tensor
    """The share by which the next query tries to shorten that."""

    @classmethod
    def begin(cls, search: Search, rows: Tensor) -> Self:
        region, whole = search.region[rows].contiguous(), search.unlimited.region[rows].contiguous()
        starts = _starts(search, region)
        ones = torch.ones_like(rows, dtype=torch.float32)
        rays = cls(rows, region, whole, next(starts), ones * 2 * _REACHES[-1], ones * _MOST_PULL)
        for start in (rays.point, *starts):
            for reach in _REACHES:
                if (nearer := reach < rays.reach).any():
                    rays._take(search, start, ones * reach, nearer)
        return rays

    @property
    def progress(self) -> Tensor:
        return 1 / self.reach

    def go_on(self, search: Search, steps: range) -> Self:
        """Each step asks twice: for another direction at the same reach, and for less reach."""
        rays, windows = self, Windows(self.point.shape[1:], search.generator)
        for step in steps:
            if not len(rays.rows):
                break
            rays._take(search, windows.propose(rays.region, rays.point, step), rays.reach)
            shorter = rays._take(search, rays.point, (rays.reach * (1 - rays.pull)).clamp(min=1))
            rays.pull = (rays.pull * torch.where(shorter, 2.0, 0.7)).clamp(_LEAST_PULL, _MOST_PULL)
            if search.offer(rays.rows, rays.point, rays.reach == 1).any():
                rays = rays[search.is_open(rays.rows)]
        return rays

    def _take(self, search: Search, point: Tensor, reach: Tensor, allowed: Tensor | bool = True) -> Tensor:
        far = self.whole_range.clip(self.region.centre.lerp(point, per_sample(reach, point)))
        wrong = ~search.goal.correct(search.unlimited.scores(self.rows, far), search.y[self.rows]) & allowed
        self.point, self.reach = (
            point.where(per_sample(wrong, point), self.point),
            reach.where(wrong, self.reach),
        )
        return wrong


def _starts(search: Search, region: Region) -> Iterator[Tensor]:
    """A random direction, its opposite, and those towards a sample of each of a few classes."""
    yield (start := Windows(region.centre.shape[1:], search.generator).start(region))
    yield to_surface(region, region.centre - start)
    _, guides = np.unique(search.clean.argmax(1).cpu().numpy(), return_index=True)
    for guide in np.sort(guides)[:_GUIDES]:
        change = search.region.centre[guide] - region.centre
        yield to_surface(region, change.sign() if region.norm == "linf" else change)
