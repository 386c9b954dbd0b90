"""What a perturbation may know of the data beyond its batch: the range, the columns and their spread."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from proofmark.components.constraints import Column, Constraints
from proofmark.components.data.dataset import Dataset
from proofmark.components.data.sampling import evenly
from proofmark.components.threat import Domain

SMALL_IMAGE = 64
"""Images whose shorter side is at most this take the presets that were published for 32 pixels."""
_TYPICAL_ROWS = 10_000


class Spread(NamedTuple):
    """Of each channel or feature over the whole data, shaped to broadcast over a sample."""

    mean: Tensor
    deviation: Tensor
    lowest: Tensor
    highest: Tensor


@dataclass(frozen=True)
class Scene:
    data: Dataset
    constraints: Constraints = field(default_factory=Constraints)

    @property
    def small(self) -> bool:
        return min(self.data.shape[1:], default=0) <= SMALL_IMAGE

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The input range or, without one, the lowest and highest value in the data."""
        return self.data.input_range or (float(self.spread.lowest.min()), float(self.spread.highest.max()))

    @property
    def span(self) -> float:
        return self.ends[1] - self.ends[0]

    def to_unit(self, x: Tensor) -> Tensor:
        """Black at 0 and white at 1. May be `x` itself."""
        return x if self.ends == (0, 1) else (x - self.ends[0]) / self.span

    def from_unit(self, x: Tensor) -> Tensor:
        return x if self.ends == (0, 1) else x * self.span + self.ends[0]

    @cached_property
    def domain(self) -> Domain:
        return self.constraints.domain(self.data)

    @cached_property
    def spread(self) -> Spread:
        parts = []
        for batch in self.data.batches():
            values = batch.x.transpose(0, 1).flatten(1).double()
            size = torch.full((len(values),), values.shape[1])
            parts.append(
                torch.stack([size, values.mean(1), values.var(1, correction=0), *values.aminmax(dim=1)])
            )
        size, means, variances, lows, highs = torch.stack(parts, 1)
        mean = (size * means).sum(0) / size.sum(0)
        variance = (size * (variances + (means - mean) ** 2)).sum(0) / size.sum(0)
        found = (mean, variance.sqrt(), lows.amin(0), highs.amax(0))
        return Spread(*(self.per_column(each.float()) for each in found))

    @cached_property
    def column_ends(self) -> tuple[Tensor, Tensor]:
        """Each column's valid range: as declared, or else as far as the data reaches."""
        lower, upper = (torch.as_tensor(end).float() for end in (self.domain.lower, self.domain.upper))
        return (
            torch.where(lower.isfinite(), lower, self.spread.lowest),
            torch.where(upper.isfinite(), upper, self.spread.highest),
        )

    @cached_property
    def typical_row(self) -> Tensor:
        """For a table: each number's median and each categorical column's commonest value."""
        x = self.data.batch(evenly(len(self.data), _TYPICAL_ROWS)).x
        row = x.median(0).values
        for group in map(list, self.categories):
            values, counts = np.unique(x[:, group].numpy(), axis=0, return_counts=True)
            row[group] = torch.from_numpy(values[counts.argmax()])
        return row

    def per_column(self, values: Tensor) -> Tensor:
        """One value for each channel or feature, shaped to broadcast over a sample."""
        return values.reshape(-1, *[1] * (len(self.data.shape) - 1))

    @cached_property
    def categories(self) -> tuple[tuple[int, ...], ...]:
        """The places of each categorical column: one for a code, several for a one-hot group."""
        if self.data.kind == "image":
            return ()
        codes = [(place,) for place, each in enumerate(self.data.features) if each.kind == "category"]
        return (*codes, *self.domain.one_hot)

    def changeable(self, columns: Sequence[Column], with_categories: bool) -> Tensor:
        """Which channels or features may change: the named ones, or all, less the frozen ones."""
        free = np.full(self.data.shape[0], not columns)
        free[[place for column in columns for place in self.data.places(column)]] = True
        free[[place for column in self.constraints.frozen for place in self.data.places(column)]] = False
        for group in map(list, self.categories):
            free[group] = with_categories and free[group].all()
        return self.per_column(torch.from_numpy(free))

    def at_source(self) -> Scene:
        """With the first image's own size, which decides the presets."""
        shapes = []

        def noting(image: np.ndarray, position: int) -> np.ndarray:
            shapes.append(image.shape)
            return image

        assert self.data.read_edited is not None
        self.data.read_edited(self.data.position[:1], noting)
        return replace(self, data=replace(self.data, shape=shapes[0]))

    def normalised(self, mean: Tensor, std: Tensor) -> Scene:
        """The same data as the network receives it. The constraints' units no longer apply."""
        read, ends = self.data.read, self.data.input_range
        if ends:
            ends = (float(((ends[0] - mean) / std).min()), float(((ends[1] - mean) / std).max()))
        data = replace(
            self.data, read=lambda rows: (read(rows) - mean.numpy()) / std.numpy(), input_range=ends
        )
        return Scene(data, self.constraints.model_copy(update={"range": {}}))
