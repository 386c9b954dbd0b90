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
        self._kept = {0: free}
        self._passes: dict[int, Tensor] = {}
        """One for each neuron that is folded away as the identity, else zero."""
        self._weights = 0

    def run(self, outputs: Tensor) -> tuple[Network, Bounds]:
        network, bounds = self._network, self._bounds
        bending = {
            at: kind.bends(bounds.lower[at][0], bounds.upper[at][0])
            for at, kind in network.activations.items()
        }
        layers = [Layer((), self._fixed.new_zeros(len(self._kept[0])))]
        for at, wanted in bending.items():
            live = wanted | (bounds.upper[at][0] > 0)
            bending_later = sum(int(mask.sum()) for later, mask in bending.items() if later > at)
            if self._is_bottleneck(at, live, bending_later):
                wanted = live
            if wanted.any():
                index = in_patches(network, at, wanted)
                layers.append(self._layer(at, index))
                self._kept[at] = index
            self._passes[at] = (live & ~wanted).double()
        layers.append(self._layer(network.last, outputs.nonzero()[:, 0]))
        kept = self._kept | {network.last: outputs.nonzero()[:, 0]}
        result = Network(tuple(layers))
        narrowed = Bounds(*([part[0][:, kept[0]]] for part in vars(bounds).values()))
        for at, index in list(kept.items())[1:]:
            narrowed.extend(result)
            narrowed.narrow(-1, bounds.lower[at][:, index], bounds.upper[at][:, index])
        return result, narrowed

    def _is_bottleneck(self, at: int, live: Tensor, bending_later: int) -> bool:
        """Whether all live neurons of a dense first layer cost less than a row from the input for each later one."""
        terms, inputs = self._network.layers[at].terms, len(self._kept[0])
        first = len(self._passes) == 0 and all(isinstance(operator, Dense) for _, operator in terms)
        return first and int(live.sum()) * (inputs + bending_later) < inputs * bending_later

    def _layer(self, at: int, index: Tensor) -> Layer:
        signs, parts = self._fixed.new_ones(len(index)), []
        for _, part in in_batches(partial(self._unfold, at), self._network, at, index, signs, self._deadline):
            self._weights += sum(block.numel() for block in part[0].values())
            if self._weights > MOST_WEIGHTS:
                raise _TooLarge
            parts.append(part)
        self._deadline.check()
        blocks, bias, error = zip(*parts, strict=True)
        terms = [
            (number, operator)
            for number, source in enumerate(self._kept)
            if source in blocks[0] and (operator := _stacked([block[source] for block in blocks])) is not None
        ]
        return Layer(tuple(terms), torch.cat(bias), self._network.layers[at].activation, torch.cat(error))

    def _unfold(self, at: int, a: Rows) -> tuple[dict[int, Rows], Tensor, Tensor]:
        """a·z as coefficients on what is kept, a bias, and the rounding allowance of what is not."""
        pending, blocks = {at: a}, {}
        bias = error = dot(a, torch.zeros_like(self._network.layers[at].bias))
        for index in range(at, -1, -1):
            if index not in pending:
                continue
            a, layer = pending.pop(index), self._network.layers[index]
            if index in self._kept:
                blocks[index] = a[:, self._kept[index]]
            if index in self._passes:
                passes = self._passes[index]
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
