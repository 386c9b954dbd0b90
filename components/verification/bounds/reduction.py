"""The smaller network that is equal to a given one on a region.

A ReLU that never changes sign there is linear, and is folded away together with every fixed input.
What remains is a few matrices between the inputs that vary and the neurons that bend.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from proofmark.components.verification.bounds.batches import in_batches, in_patches
from proofmark.components.verification.bounds.coefficients import Rows, SparseRows, pass_back
from proofmark.components.verification.bounds.intervals import Bounds
from proofmark.components.verification.bounds.region import Region, dot
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.graph.activations import Activation
from proofmark.components.verification.graph.network import Layer, Network
from proofmark.components.verification.graph.operators import Dense, Operator, Sparse

MOST_WEIGHTS = 2**24
"""A reduction with more weights than this is given up, and the network is used as it is."""
_SPARSE_BELOW = 0.05


class _TooLarge(Exception):
    pass


class Reduced(NamedTuple):
    network: Network
    region: Region
    bounds: Bounds
    inputs: Tensor
    """Which of the original inputs remain."""


def reduce_network(
    network: Network, region: Region, bounds: Bounds, outputs: Tensor, deadline: Deadline
) -> Reduced | None:
    """The network of the marked outputs. None if it would be too large."""
    free = region.free if len(region.free) else region.free.new_zeros(1)
    try:
        smaller, narrowed = _Reduction(network, region, bounds, free, deadline).run(outputs)
    except _TooLarge:
        return None
    return Reduced(smaller, region.changed(lambda tensor: tensor[:, free]), narrowed, free)


class _Reduction:
    def __init__(
        self, network: Network, region: Region, bounds: Bounds, free: Tensor, deadline: Deadline
    ) -> None:
        self._network, self._bounds, self._deadline = network, bounds, deadline
        self._fixed = region.centre[0].index_fill(0, free, 0.0)
        self._kept = [(0, free)]
        """For each new layer: the old one, and which of its neurons."""
        self._passes: dict[int, Tensor] = {}
        """One for each neuron that is folded away as the identity, else zero."""
        self._layers, self._weights = [Layer((), self._fixed.new_zeros(len(free)))], 0

    def run(self, outputs: Tensor) -> tuple[Network, Bounds]:
        network, bounds = self._network, self._bounds
        bending = {
            at: kind.bends(bounds.lower[at][0], bounds.upper[at][0])
            for at, kind in network.activations.items()
        }
        for at, layer in enumerate(network.layers[1:-1], 1):
            steady = torch.ones_like(layer.bias, dtype=torch.bool)
            if at in bending:
                steady = ~bending[at] & (bounds.upper[at][0] > 0)
                self._keep(at, bending[at], layer.activation)
            if self._is_bottleneck(
                at, int(steady.sum()), sum(int(bending[later].sum()) for later in bending if later > at)
            ):
                self._keep(at, steady, None)
                steady = torch.zeros_like(steady)
            if not steady.all():
                self._passes[at] = steady.double()
        self._keep(network.last, outputs, None)
        result = Network(tuple(self._layers))
        narrowed = Bounds(*([part[0][:, self._kept[0][1]]] for part in vars(bounds).values()))
        for at, index in self._kept[1:]:
            narrowed.extend(result)
            narrowed.narrow(-1, bounds.lower[at][:, index], bounds.upper[at][:, index])
        return result, narrowed

    def _is_bottleneck(self, at: int, steady: int, bending_later: int) -> bool:
        """Whether later neurons are reached more cheaply through a first layer's linear ones than from the input."""
        terms, inputs = self._network.layers[at].terms, self._layers[0].size
        row = sum(inputs if isinstance(operator, Dense) else inputs // 16 for _, operator in terms)
        return (
            all(source == 0 for source, _ in terms)
            and steady * (row + bending_later) < inputs * bending_later
        )

    def _keep(self, at: int, wanted: Tensor, activation: Activation | None) -> None:
        """Add a layer of these neurons."""
        index = in_patches(self._network, at, wanted) if activation else wanted.nonzero()[:, 0]
        if len(index):
            self._layers.append(self._layer(at, index, activation))
            self._kept.append((at, index))

    def _layer(self, at: int, index: Tensor, activation: Activation | None) -> Layer:
        signs, parts = self._fixed.new_ones(len(index)), []
        for _, part in in_batches(partial(self._unfold, at), self._network, at, index, signs, self._deadline):
            self._weights += sum(block.numel() for block in part[0].values())
            if self._weights > MOST_WEIGHTS:
                raise _TooLarge
            parts.append(part)
        self._deadline.check()
        blocks, bias, error = zip(*parts, strict=True)
        operators = {source: _stacked([block[source] for block in blocks]) for source in sorted(blocks[0])}
        terms = tuple((source, operator) for source, operator in operators.items() if operator is not None)
        return Layer(terms, torch.cat(bias), activation, torch.cat(error))

    def _unfold(self, at: int, a: Rows) -> tuple[dict[int, Rows], Tensor, Tensor]:
        """a·z as coefficients on what is kept, a bias, and the rounding allowance of what is not."""
        pending, blocks = {at: a}, {}
        bias = error = dot(a, torch.zeros_like(self._network.layers[at].bias))
        for index in range(at, -1, -1):
            if index not in pending:
                continue
            a, layer = pending.pop(index), self._network.layers[index]
            for number, (source, kept) in enumerate(self._kept):
                if source == index < at:
                    blocks[number] = a[:, kept]
            if index in self._passes:
                passes = self._passes[index]
                if not passes.any():
                    continue
                a = a.weighed(passes, passes) if isinstance(a, SparseRows) else a * passes
            bias = bias + dot(a, layer.bias if index else self._fixed)
            error = error + dot(a.abs(), self._bounds.slack[index])
            for source, operator in layer.terms:
                pass_back(pending, source, a, operator)
        return blocks, bias, error


def _stacked(blocks: list[Rows]) -> Operator | None:
    """One operator from batches of rows, in the form that multiplies quickest. None if it is all zeros."""
    matrices = [
        block.matrix if isinstance(block, SparseRows) else block.numpy(force=True) for block in blocks
    ]
    entries = sum(matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix) for matrix in matrices)
    size = sum(matrix.shape[0] * matrix.shape[1] for matrix in matrices)
    if entries == 0:
        return None
    on_cpu = all(isinstance(block, SparseRows) or block.is_cpu for block in blocks)
    if size < 2**16 or (_SPARSE_BELOW * size < entries and size <= MOST_WEIGHTS) or not on_cpu:
        parts = [
            torch.from_numpy(block.matrix.toarray()) if isinstance(block, SparseRows) else block
            for block in blocks
        ]
        return Dense(torch.cat(parts))
    return Sparse.of(sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], "csr"))
