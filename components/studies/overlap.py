"""A benchmark of corruptions that do not overlap (Laugros et al., 2021), and the arithmetic that picks it."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from proofmark.components.errors import InputError
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import by_name
from proofmark.components.studies.study import Cell

LEAST_GAIN = 0.02
"""A corruption that training helps against by less has overlaps that are mostly noise."""
_ALIKE = 0.5
_MOST_BYTES = 2**22


def overlaps(standard: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """From the plain model's accuracy under each corruption, and `trained[i, j]`, that of model i under j.

    An undefined overlap is NaN.
    """
    gains = trained - standard
    shares = gains / np.where(np.diag(gains) >= LEAST_GAIN, np.diag(gains), np.nan)
    return np.maximum(0, (shares + shares.T) / 2)


def categories(matrix: np.ndarray, seed: int) -> list[list[int]]:
    """k-means on the rows, with the least k from 2 at which the rows within a category correlate."""
    from sklearn.cluster import KMeans

    with np.errstate(all="ignore"):
        correlation = np.nan_to_num(np.corrcoef(matrix))
    distinct = len(np.unique(matrix, axis=0))
    for count in range(min(2, distinct), distinct + 1):
        labels = KMeans(count, n_init=20, random_state=seed).fit_predict(matrix)
        pairs = np.triu(labels[:, None] == labels, 1)
        if not pairs.any() or correlation[pairs].mean() > _ALIKE:
            break
    return sorted(np.flatnonzero(labels == label).tolist() for label in set(labels))


def representatives(matrix: np.ndarray, groups: list[list[int]], most: int) -> list[int]:
    """Equally many of each category: those that overlap most with their own, and least with the others."""
    count = min(most, *map(len, groups))

    def merit(row: int, group: list[int]) -> float:
        others = np.delete(matrix[row], group)
        return matrix[row, group].mean() - (others.mean() if len(others) else 0)

    return [row for group in groups for row in sorted(group, key=lambda one: -merit(one, group))[:count]]


class Benchmark(BaseModel):
    format: Literal[1] = 1
    shape: tuple[int, ...]
    """Of the samples that it was made on. The levels suit that size."""
    corruptions: Annotated[tuple[Annotated[Perturbation, by_name(Perturbation)], ...], Field(min_length=1)]
    categories: list[list[str]]
    overlaps: dict[str, dict[str, float]]
    undefined: list[str] = []
    """The candidates that training did not help against."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        known = {name for category in self.categories for name in category}
        if not all(one.label in known and any(one.levels) for one in self.corruptions):
            raise ValueError("each corruption needs a level above 0 and a category")
        return self

    @classmethod
    def read(cls, path: Path) -> Benchmark:
        try:
            with path.open("rb") as file:
                return cls.model_validate_json(file.read(_MOST_BYTES).decode("utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read the benchmark {path}: {error.strerror}.") from error
        except (ValidationError, UnicodeError) as error:
            raise InputError(
                f"{path} is not a benchmark.json as the train method 'overlap' writes it."
            ) from error

    def category_of(self, name: str) -> int:
        return next(number for number, names in enumerate(self.categories, 1) if name in names)

    @property
    def tables(self) -> dict[str, list[dict[str, Cell]]]:
        chosen = [one.label for one in self.corruptions]
        return {
            "Categories": [
                {
                    "category": number,
                    "corruptions": ", ".join(names),
                    "in the benchmark": ", ".join(one for one in names if one in chosen),
                }
                for number, names in enumerate(self.categories, 1)
            ],
            "Overlaps": [{"corruption": name, **row} for name, row in self.overlaps.items()],
        }
