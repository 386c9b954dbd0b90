"""The spec's `constraints`: what an attacker may not do, beyond the budget."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

import numpy as np

from proofmark.components.errors import InputError
from proofmark.components.lazy import torch
from proofmark.components.settings import Level, Number, Settings, SpecPath

if TYPE_CHECKING:
    from proofmark.components.data.dataset import Dataset
    from proofmark.components.threat import Domain

Column = str | int


class Constraints(Settings):
    """Attacks and certificates both keep to these. A column is named, or counted from 0."""

    budget: dict[Column, Level] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Per column, the change that costs one unit of `eps`. The default is 1."""
    frozen: tuple[Column, ...] = ()
    integer: tuple[Column, ...] = ()
    one_hot: tuple[tuple[Column, ...], ...] = ()
    """Groups of columns of which exactly one is 1. Categorical columns of a table need no entry."""
    range: dict[Column, tuple[Number, Number]] = {}  # noqa: RUF012
    """Per column, the valid values."""
    mask: SpecPath | None = None
    """An image or `.npy` file of the input's height and width. Only its non-zero pixels may change."""
    eight_bit: bool = False
    """Keep images on the 256 levels of their range, so that examples survive being saved as PNG."""

    def domain(self, data: Dataset) -> Domain:
        from proofmark.components.threat import Domain

        low, high = data.input_range or (-inf, inf)
        lower, upper = np.full(data.shape, float(low)), np.full(data.shape, float(high))
        scale, grid = np.ones(data.shape), np.zeros(data.shape)
        for column, ends in self.range.items():
            lower[data.places(column)], upper[data.places(column)] = ends
        for column, unit in [*self.budget.items(), *((column, 0.0) for column in self.frozen)]:
            scale[data.places(column)] = unit
        for column in self.integer:
            grid[data.places(column)] = 1
        for number, feature in enumerate(data.features):
            if feature.kind in ("integer", "category"):
                grid[number] = 1
            if feature.kind == "category":
                lower[number], upper[number] = 0, len(feature.categories) - 1
        groups = self._one_hot_groups(data)
        for group in map(list, groups):
            lower[group], upper[group], grid[group] = 0, 1, 1
        if self.mask is not None:
            scale *= self._read_mask(data)
        if self.eight_bit:
            if data.input_range is None:
                raise InputError("constraints.eight_bit needs model.input_range.")
            grid[:] = (high - low) / 255
        if (lower > upper).any():
            raise InputError("constraints.range has a lower end above its upper end.")
        if not scale.any():
            raise InputError("The constraints freeze every input value, so nothing is left to test.")
        return Domain(
            torch.from_numpy(lower) if (lower != low).any() else low,
            torch.from_numpy(upper) if (upper != high).any() else high,
            torch.from_numpy(scale) if (scale != 1).any() else None,
            torch.from_numpy(grid) if grid.any() else None,
            groups,
        )

    def _one_hot_groups(self, data: Dataset) -> tuple[tuple[int, ...], ...]:
        if self.one_hot and data.kind != "table":
            raise InputError(f"constraints.one_hot is for tables, and the data is of kind '{data.kind}'.")
        encoded = [(feature.column,) for feature in data.features if feature.kind == "one_hot"]
        groups = (
            tuple(n for column in group for n in data.places(column)) for group in (*encoded, *self.one_hot)
        )
        return tuple(dict.fromkeys(groups))

    def _read_mask(self, data: Dataset) -> np.ndarray:
        from PIL import Image

        assert self.mask is not None
        try:
            is_array = self.mask.suffix.lower() == ".npy"
            mask = np.load(self.mask) if is_array else np.asarray(Image.open(self.mask).convert("L"))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the mask {self.mask}: {error}") from error
        if mask.shape not in (data.shape, data.shape[1:]):
            raise InputError(f"The mask {self.mask} has shape {mask.shape}, but a sample has {data.shape}.")
        return mask != 0
