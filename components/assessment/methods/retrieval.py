"""Metrics of a search in a gallery. A match is a sample with the query's label."""

from typing import ClassVar

import numpy as np

from proofmark.components.assessment.metric import Mean, Proportion, Rows, Sums
from proofmark.components.registry import Needs

_OF_SEARCHES = Needs(problems=("similarity",))


class RecallAtOne(Proportion):
    """The share of the queries whose nearest neighbour is a match."""

    needs: ClassVar[Needs] = _OF_SEARCHES
    column: ClassVar[str] = "correct"
    method: str = "recall_at_1"


class RecallAtFive(Proportion):
    """The share of the queries with a match among their five nearest neighbours."""

    needs: ClassVar[Needs] = _OF_SEARCHES
    method: str = "recall_at_5"

    def of_sums(self, rows: Rows, sums: Sums) -> np.ndarray:
        found = (rows["rank"] <= 5) & rows["answered"]
        return (sums(found) / sums(np.ones(len(found))))[:, 0]


class RankChange(Mean):
    """By how many places the nearest match falls behind its clean rank, on average."""

    needs: ClassVar[Needs] = _OF_SEARCHES
    column: ClassVar[str] = "rank_change"
    higher_is_better: ClassVar[bool] = False
    least_failure: ClassVar[float] = 1
    method: str = "rank_change"
