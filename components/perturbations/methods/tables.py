"""Faults in the cells of a table. Most also suit the channels of a series."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from proofmark.components.lazy import torch
from proofmark.components.perturbations.perturbation import (
    SHARES,
    Kinds,
    Perturbation,
    Presets,
)
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_PROBLEM, AnyCase, Number

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene


class Noise(Perturbation):
    """Measurement error. The level is its standard deviation, in deviations of each column."""

    needs: ClassVar[Needs] = Needs(data=("table", "series"), problems=ANY_PROBLEM)
    presets: ClassVar[Presets] = (0.05, 0.1, 0.2, 0.4, 0.8)
    in_suite: ClassVar[Kinds] = ("table", "series")
    method: str = "noise"

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return x.addcmul(draws.normal(*x.shape[1:], deviation=level), scene.spread.deviation.to(x))


class CellFault(Perturbation):
    """Strikes each cell with the probability that the level gives."""

    needs: ClassVar[Needs] = Needs(data=("table", "series"), problems=ANY_PROBLEM)
    presets: ClassVar[Presets] = SHARES
    strongest: ClassVar[float] = 1

    def faulty(self, x: Tensor, draws: Draws, scene: Scene) -> Tensor:
        """What each cell reads if it is struck."""
        raise NotImplementedError

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        struck = draws.uniform(*x.shape[1:]) < level
        for group in scene.categories:
            struck[:, list(group)] = struck[:, group[:1]]
        return torch.where(struck, self.faulty(x, draws, scene), x)


class MissingCells(CellFault):
    """Empty cells, filled in. The level is their share. A category becomes the commonest one."""

    needs: ClassVar[Needs] = Needs(data=("table",), problems=ANY_PROBLEM)
    in_suite: ClassVar[Kinds] = ("table",)
    changes_categories: ClassVar[bool] = True
    method: str = "missing_cells"

    fill: Annotated[Literal["median", "mean", "zero", "nan"], AnyCase] = "median"
    """What stands in for a number. `nan` is for a model that handles missing values itself."""

    def faulty(self, x: Tensor, draws: Draws, scene: Scene) -> Tensor:
        row = scene.typical_row.clone()
        if self.fill != "median":
            number = scene.spread.mean if self.fill == "mean" else {"zero": 0.0, "nan": torch.nan}[self.fill]
            row = torch.where(scene.changeable((), False), number, row)
        return row.to(x)


class Outliers(CellFault):
    """Wild values, up or down. The level is the share of cells."""

    in_suite: ClassVar[Kinds] = ("table",)
    method: str = "outliers"

    size: Annotated[Number, Field(gt=0)] = 5
    """How far a value jumps, in deviations of its column."""

    def faulty(self, x: Tensor, draws: Draws, scene: Scene) -> Tensor:
        return x + draws.sign(*x.shape[1:]) * self.size * scene.spread.deviation.to(x)


class CategorySwaps(CellFault):
    """Another valid category, each equally likely. The level is the share of categorical cells."""

    needs: ClassVar[Needs] = Needs(data=("table",), problems=ANY_PROBLEM)
    in_suite: ClassVar[Kinds] = ("table",)
    changes_categories: ClassVar[bool] = True
    method: str = "category_swaps"

    def obstacle(self, scene: Scene) -> str | None:
        free = scene.changeable(self.columns, True)
        if any(free[group[0]] for group in scene.categories):
            return None
        return "There is no categorical column that it may change. Name them in data.categorical."

    def faulty(self, x: Tensor, draws: Draws, scene: Scene) -> Tensor:
        swapped, features = x.clone(), scene.data.features
        for group in map(list, scene.categories):
            coded = len(group) == 1 and features[group[0]].kind == "category"
            count = len(features[group[0]].categories) if coded else len(group)
            code = x[:, group[0]].long() if coded else x[:, group].argmax(1)
            other = (code + 1 + draws.integer(count - 1)) % count
            swapped[:, group] = (other[:, None] if coded else torch.nn.functional.one_hot(other, count)).to(x)
        return swapped


class RangeEdges(CellFault):
    """Values at either end of the valid range. The level is the share of cells."""

    method: str = "range_edges"

    def faulty(self, x: Tensor, draws: Draws, scene: Scene) -> Tensor:
        lower, upper = (end.to(x) for end in scene.column_ends)
        return torch.where(draws.uniform(*x.shape[1:]) > 0.5, upper, lower)


class OutOfRange(CellFault):
    """Values beyond either end of the valid range. The level is the share of cells."""

    stays_valid: ClassVar[bool] = False
    method: str = "out_of_range"

    beyond: Annotated[Number, Field(gt=0)] = 0.5
    """How far outside, as a share of the range."""

    def faulty(self, x: Tensor, draws: Draws, scene: Scene) -> Tensor:
        lower, upper = (end.to(x) for end in scene.column_ends)
        excess = self.beyond * torch.where(upper > lower, upper - lower, 1)
        return torch.where(draws.uniform(*x.shape[1:]) > 0.5, upper + excess, lower - excess)
