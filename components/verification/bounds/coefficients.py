"""Rows of coefficients that stay sparse while they cover only a patch of an image."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from proofmark.components.verification.graph.operators import Conv, Dense, Operator

Rows = Any
"""A tensor (..., rows, size), or `SparseRows`, which has the few tensor methods that bounding needs."""

DENSE_FROM = 0.04
"""The share of non-zero coefficients from which dense arithmetic is quicker."""
MOST_ENTRIES = 2**20
"""How many coefficients are carried at a time."""
FEWEST_ROWS = 16
_BLOCK = 2**23
"""How many entries of a convolution's matrix are spelled out at a time."""


class TooManyRows(Exception):
    """Sparse rows have filled up, and must be taken in smaller batches."""


@dataclass(frozen=True)
class SparseRows:
    matrix: sparse.csr_array

    @classmethod
    def picking(cls, index: Tensor, signs: Tensor, size: int) -> SparseRows:
        parts = signs.numpy(), index.int().numpy(), np.arange(len(index) + 1, dtype=np.int32)
        return cls(sparse.csr_array(parts, (len(index), size)))

    def dense(self) -> Tensor:
        self._check(self.matrix.shape[0] * self.matrix.shape[1])
        return torch.from_numpy(self.matrix.toarray())

    def abs(self) -> SparseRows:
        return self._holding(np.abs(self.matrix.data))

    def relu(self) -> SparseRows:
        return self._holding(self.matrix.data.clip(0))

    def __getitem__(self, place: tuple[slice, Tensor]) -> SparseRows:
        return SparseRows(self.matrix[place[0], place[1].numpy()])

    def numel(self) -> int:
        return self.matrix.nnz

    def __matmul__(self, vector: Tensor) -> Tensor:
        return torch.from_numpy(self.matrix @ vector.numpy())

    def __add__(self, other: Rows) -> Rows:
        return (
            SparseRows(self.matrix + other.matrix) if isinstance(other, SparseRows) else self.dense() + other
        )

    __radd__ = __add__

    def weighed(self, if_positive: Tensor, if_negative: Tensor) -> SparseRows:
        """Each coefficient times the factor for its column and sign."""
        factors = np.stack([if_negative.numpy().ravel(), if_positive.numpy().ravel()], 1).ravel()
        data, columns = self.matrix.data, self.matrix.indices
        parts = data * factors[2 * columns + (data > 0)], columns.copy(), self.matrix.indptr.copy()
        result = sparse.csr_array(parts, self.matrix.shape)
        result.eliminate_zeros()
        return SparseRows(result)

    def through(self, operator: Operator) -> Rows:
        count, size = self.matrix.shape
        self._check(count * operator.weight.shape[1] if isinstance(operator, Dense) else self.matrix.nnz)
        if isinstance(operator, Dense):
            return torch.from_numpy(self.matrix @ operator.weight.numpy())
        if self.matrix.nnz > DENSE_FROM * count * size:
            return operator.backward(self.dense())
        touched = np.zeros(size, bool)
        touched[self.matrix.indices] = True
        used = np.flatnonzero(touched)
        block = max(1, _BLOCK // operator.weight[0].numel()) if isinstance(operator, Conv) else size
        parts = np.split(used, range(block, len(used), block))
        return SparseRows(reduce(add, (self.matrix[:, part] @ operator.rows(part) for part in parts)))

    def _check(self, entries: int) -> None:
        if entries > MOST_ENTRIES and self.matrix.shape[0] > FEWEST_ROWS:
            raise TooManyRows

    def _holding(self, data: np.ndarray) -> SparseRows:
        return SparseRows(
            sparse.csr_array((data, self.matrix.indices, self.matrix.indptr), self.matrix.shape)
        )


def pass_back(pending: dict[int, Rows], source: int, a: Rows, operator: Operator) -> None:
    """Add a·W to the coefficients that wait at the operator's source."""
    part = a.through(operator) if isinstance(a, SparseRows) else operator.backward(a)
    if source in pending:
        pending[source] += part
    else:
        pending[source] = part


def densely(a: Rows) -> Tensor:
    return a.dense() if isinstance(a, SparseRows) else a
