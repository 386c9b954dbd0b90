"""A model's graph as layers with known Lipschitz constants, and the constants of its outputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor

from proofmark.components.errors import Unsupported
from proofmark.components.verification.graph.activations import RELU, SIGMOID, Activation
from proofmark.components.verification.graph.builder import Affine, Builder, Symbol
from proofmark.components.verification.graph.importer import import_onnx
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.graph.operators import Dense, Diagonal, Operator
from proofmark.components.verification.lipschitz.norms import ROUNDED_UP, operator_norm

_SLOPES: dict[object, float] = {None: 1.0, RELU: 1.0, SIGMOID: 0.25}


@dataclass(frozen=True)
class _Sorting:
    """Sorts each run of `size` values, which never moves two vectors apart."""

    size: int

    def __call__(self, z: Tensor) -> Tensor:
        return z.unflatten(-1, (-1, self.size)).sort().values.flatten(-2)


class _SortingBuilder(Builder):
    """Keeps minima and maxima whole. Spelt out in ReLUs, each would multiply the bound."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs)
        self._pairs: dict[frozenset[tuple[Affine, tuple[int, ...], bytes]], Symbol] = {}

    def larger(self, x: Symbol, y: Symbol) -> Symbol:
        return _at_rank(self._sorted_pair(x, y), -1)

    def smaller(self, x: Symbol, y: Symbol) -> Symbol:
        return _at_rank(self._sorted_pair(x, y), 0)

    def largest(self, windows: Symbol) -> Symbol:
        return _at_rank(self._sorted(windows), -1)

    def _sorted_pair(self, x: Symbol, y: Symbol) -> Symbol:
        """The minimum and the maximum of one pair share a layer: together they are GroupSort."""
        key = frozenset((side.base, side.shape, side.index.tobytes()) for side in (x, y))
        if key not in self._pairs:
            index = np.stack(np.broadcast_arrays(x.index, y.index), -1)
            pairs = x.at(index)
            if x.base is not y.base:
                first, second = (np.where(np.arange(2) == place, index, -1)[..., None] for place in (0, 1))
                pairs = self.added(self.gathered(x.at(first)), self.gathered(y.at(second)))
            self._pairs[key] = self._sorted(pairs)
        return self._pairs[key]

    def _sorted(self, groups: Symbol) -> Symbol:
        in_order = Symbol.of(self.flat(groups), groups.shape)
        return self.activate(in_order, cast(Activation, _Sorting(groups.shape[-1])))


def _at_rank(groups: Symbol, rank: int) -> Symbol:
    return groups.at(groups.index[..., rank])


class Steepness:
    """Bounds how much a model's outputs change, for a change of L2 size 1 in its input divided by `scale`."""

    def __init__(self, proto: ModelProto, shape: tuple[int, ...], scale: Tensor | None = None) -> None:
        self.network: Network = import_onnx(proto, (1, *shape), builder=_SortingBuilder).network
        """What the bounds are about, in float64."""
        self._scale = torch.ones(shape, dtype=torch.float64).flatten() if scale is None else scale.flatten()
        self._constants = [float(self._scale.max())]
        for layer in self.network.layers[1:-1]:
            total = sum(self._through(source, operator) for source, operator in layer.terms)
            self._constants.append(_slope(layer.activation) * total)

    def of(self, weights: Tensor) -> Tensor:
        """A constant for each row of weights·outputs, which is tighter than one for all outputs."""
        total = torch.zeros(len(weights), dtype=torch.float64)
        for source, operator in self.network.layers[-1].terms:
            reach = self._constants[source] if source else self._scale
            total += (operator.backward(weights) * reach).norm(dim=1)
        return total * ROUNDED_UP

    def _through(self, source: int, operator: Operator) -> float:
        if source == 0 and isinstance(operator, Dense | Diagonal):
            return operator_norm(operator.changed(lambda weight: weight * self._scale))
        return operator_norm(operator) * self._constants[source]


def _slope(activation: object) -> float:
    if isinstance(activation, _Sorting):
        return 1.0
    if activation not in _SLOPES:
        raise Unsupported(
            "The model has an Exp, Log or inner Softmax, for which no Lipschitz constant is known. Use 'auto'."
        )
    return _SLOPES[activation]
