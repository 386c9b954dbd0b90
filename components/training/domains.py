"""What training across domains needs: pairs of samples, and a gradient that is turned around."""

import numpy as np
import pandas as pd
from torch import Tensor

from proofmark.components.errors import InputError


class Pairs:
    """Every pair of label and domain is drawn alike, however few samples it has."""

    def __init__(self, labels: np.ndarray, domains: np.ndarray) -> None:
        keys = np.c_[labels, pd.factorize(domains, use_na_sentinel=False)[0]]
        self._cells, cell, self._sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        self._rows, self._starts = np.argsort(cell, kind="stable"), self._sizes.cumsum() - self._sizes

    def draw(
        self, count: int, same_label: bool, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows of one label in two domains, or else of two labels in one domain."""
        shared = self._cells[:, 0 if same_label else 1]
        _, family, members = np.unique(shared, return_inverse=True, return_counts=True)
        if members.max() < 2:
            lack = "no label occurs in two domains" if same_label else "no domain holds two labels"
            raise InputError(
                f"LISA cannot pair samples: {lack}. Set train.same_label to {int(not same_label)}."
            )
        first = random.choice(np.flatnonzero(members[family] > 1), count)
        allowed = (shared[first, None] == shared) & (first[:, None] != np.arange(len(shared)))
        second = (random.random(allowed.shape) + allowed).argmax(1)
        return self._row_in(first, random), self._row_in(second, random)

    def balanced(self) -> np.ndarray:
        """About as many rows as there are, with the same number from each cell."""
        each = np.arange(-(-len(self._rows) // len(self._cells)))
        return self._rows[self._starts[:, None] + each % self._sizes[:, None]].ravel()

    def _row_in(self, cells: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return self._rows[self._starts[cells] + random.integers(self._sizes[cells])]


def reversed_gradient(features: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by −strength."""
    return features.detach() - strength * (features - features.detach())
