"""Builds a network from tensor operations, folding linear steps together where that costs nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from proofmark.components.verification.graph.activations import RELU, Activation
from proofmark.components.verification.graph.network import Layer, Network
from proofmark.components.verification.graph.operators import Conv, Dense, Diagonal, Operator, Sparse

Matrix = Any
"""A numpy array or a scipy CSR array."""


@dataclass(eq=False)
class Affine:
    """A flat vector: a bias plus linear maps of layers. A 1-D array stands for a diagonal matrix."""

    terms: dict[int, Matrix | Conv]
    bias: np.ndarray

    def __len__(self) -> int:
        return len(self.bias)


@dataclass(frozen=True)
class Symbol:
    """A tensor that depends on the input. Moving its entries about only changes `index`."""

    base: Affine
    index: np.ndarray
    """Which entry of `base` stands at each place."""

    @classmethod
    def of(cls, base: Affine, shape: tuple[int, ...]) -> Symbol:
        return cls(base, np.arange(len(base)).reshape(shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def in_order(self) -> bool:
        return np.array_equal(self.index.ravel(), np.arange(len(self.base)))

    @property
    def permutes(self) -> bool:
        return self.index.size == len(self.base) and np.bincount(self.index.ravel()).max() == 1

    def at(self, index: np.ndarray) -> Symbol:
        return Symbol(self.base, np.asarray(index))


def _gathering(index: np.ndarray, size: int, weight: np.ndarray | float = 1.0) -> sparse.csr_array:
    """The matrix whose row i adds up weight × the entries index[i]. Negative entries are left out."""
    used = index >= 0
    values = np.broadcast_to(np.asarray(weight, float), index.shape)[used]
    return sparse.csr_array((values, index[used], np.append(0, used.sum(1).cumsum())), (len(index), size))


def compact(matrix: np.ndarray) -> Matrix:
    """The matrix in float64, and sparse if it is large and nearly all zeros."""
    if matrix.size < 4096 or np.count_nonzero(matrix[:: max(1, len(matrix) // 16)]) > 1.6 * matrix.shape[1]:
        return matrix.astype(float)
    if matrix.flags.f_contiguous and not matrix.flags.c_contiguous:
        columns, rows = np.divmod(np.flatnonzero(matrix.T != 0), len(matrix))
    else:
        rows, columns = np.divmod(np.flatnonzero(matrix != 0), matrix.shape[1])
    if len(rows) > matrix.size / 10:
        return matrix.astype(float)
    return sparse.csr_array((matrix[rows, columns].astype(float), (rows, columns)), matrix.shape)


class Builder:
    def __init__(self, inputs: int) -> None:
        self.layers = [Layer((), torch.zeros(inputs, dtype=torch.float64))]
        self.input = _whole(0, inputs)
        self.activated: dict[Affine, tuple[Activation, Affine]] = {}
        """What each activation's result was made from."""
        self.logits: dict[Affine, Symbol] = {}
        """What each softmax was taken of."""

    def network(self, output: Symbol) -> Network:
        """The layers that `output` depends on."""
        head = _layer(self.flat(output))
        layers = [*self.layers, head]
        needed = {0, len(layers) - 1}
        for at in reversed(range(len(layers))):
            if at in needed:
                needed |= {source for source, _ in layers[at].terms}
        number = {old: new for new, old in enumerate(sorted(needed))}
        return Network(tuple(_renumbered(layers[at], number) for at in number))

    def flat(self, x: Symbol) -> Affine:
        return x.base if x.in_order else self.gathered(x.at(x.index[..., None])).base

    def mapped(self, matrix: Matrix, x: Affine) -> Affine:
        """matrix·x."""
        if not all(_folds(matrix, term) for term in x.terms.values()):
            self.settle(x)
        return Affine({source: _product(matrix, term) for source, term in x.terms.items()}, matrix @ x.bias)

    def gathered(self, windows: Symbol, weight: np.ndarray | float = 1.0) -> Symbol:
        """The weighted sum over the last axis, without its negative entries."""
        matrix = _gathering(windows.index.reshape(-1, windows.shape[-1]), len(windows.base), weight)
        return Symbol.of(self.mapped(matrix, windows.base), windows.shape[:-1])

    def scaled(self, x: Symbol, factor: np.ndarray | float, shift: np.ndarray | float = 0.0) -> Symbol:
        """factor·x + shift, entry by entry, with broadcasting."""
        x = x.at(np.broadcast_to(x.index, np.broadcast_shapes(x.shape, np.shape(factor), np.shape(shift))))
        if not x.permutes:
            x = Symbol.of(self.flat(x), x.shape)
        factors, shifts = np.empty((2, len(x.base)))
        factors[x.index], shifts[x.index] = factor, shift
        if not all(_by_channel(factors, term.output_shape[0]) is not None for term in _convolutions(x.base)):
            self.settle(x.base)
        terms = x.base.terms
        if (factors != 1).any():
            terms = {source: _rescaled(factors, term) for source, term in terms.items()}
        return Symbol(Affine(terms, factors * x.base.bias + shifts), x.index)

    def added(self, x: Symbol, y: Symbol) -> Symbol:
        if len(x.base) == len(y.base) and np.array_equal(x.index, y.index):
            return Symbol(self.summed(x.base, y.base), x.index)
        first, second = np.broadcast_arrays(x.index, y.index)
        return Symbol.of(self.summed(self.flat(x.at(first)), self.flat(y.at(second))), first.shape)

    def summed(self, x: Affine, y: Affine) -> Affine:
        for side in (x, y):
            if any(isinstance(side.terms[source], Conv) for source in x.terms.keys() & y.terms.keys()):
                self.settle(side)
        terms = dict(x.terms)
        for source, term in y.terms.items():
            terms[source] = _sum(terms[source], term) if source in terms else term
        return Affine(terms, x.bias + y.bias)

    def convolved(self, x: Symbol, conv: Conv) -> Affine:
        flat = self.flat(x)
        factors = _channel_factors(flat, conv)
        if factors is None:
            self.settle(flat)
            factors = np.ones(conv.shape[0])
        per_filter = np.repeat(factors.reshape(conv.groups, -1), len(conv.weight) // conv.groups, axis=0)
        folded = replace(conv, weight=conv.weight * torch.from_numpy(per_filter)[:, :, None, None])
        shifted = flat.bias.any()
        bias = (
            conv.forward(torch.from_numpy(flat.bias)).numpy()
            if shifted
            else np.zeros(np.prod(conv.output_shape))
        )
        return Affine(dict.fromkeys(flat.terms, folded), bias)

    def activate(self, x: Symbol, activation: Activation) -> Symbol:
        if not x.permutes:
            x = Symbol.of(self.flat(x), x.shape)
        result = self._append(_layer(x.base, activation))
        self.activated[result] = activation, x.base
        return Symbol(result, x.index)

    def larger(self, x: Symbol, y: Symbol) -> Symbol:
        """max(x, y) = x + ReLU(y − x)."""
        return self.added(x, self.activate(self.added(y, self.scaled(x, -1.0)), RELU))

    def smaller(self, x: Symbol, y: Symbol) -> Symbol:
        return self.scaled(self.larger(self.scaled(x, -1.0), self.scaled(y, -1.0)), -1.0)

    def largest(self, windows: Symbol) -> Symbol:
        """The maximum over the last axis, as a knockout between pairs."""
        activation, before = self.activated.get(windows.base, (None, windows.base))
        if (
            activation is not None
        ):  # An increasing function commutes with the maximum, and is then needed less.
            return self.activate(self.largest(Symbol(before, windows.index)), activation)
        source = self.settle(windows.base)
        rest = windows
        while (count := rest.shape[-1]) > 1:
            half = (count + 1) // 2
            rest = self.larger(rest.at(rest.index[..., :half]), rest.at(rest.index[..., -half:]))
        window = source, torch.tensor(windows.index.reshape(-1, windows.shape[-1]))
        return Symbol.of(self._append(replace(_layer(self.flat(rest)), window=window)), windows.shape[:-1])

    def settle(self, x: Affine) -> int:
        """Give `x` a layer of its own, for this and every later use, and return its number."""
        plain = len(x.terms) == 1 and all(
            _is_diagonal(term) and np.all(term == 1) for term in x.terms.values()
        )
        if not plain or x.bias.any():
            settled = self._append(_layer(x))
            x.terms, x.bias = settled.terms, settled.bias
        return next(iter(x.terms))

    def _append(self, layer: Layer) -> Affine:
        self.layers.append(layer)
        return _whole(len(self.layers) - 1, layer.size)


def _whole(source: int, size: int) -> Affine:
    return Affine({source: np.ones(size)}, np.zeros(size))


def _layer(x: Affine, activation: Activation | None = None) -> Layer:
    terms = tuple((source, _operator(term)) for source, term in x.terms.items())
    return Layer(terms, torch.from_numpy(x.bias), activation)


def _renumbered(layer: Layer, number: dict[int, int]) -> Layer:
    terms = tuple((number[source], operator) for source, operator in layer.terms)
    return replace(layer, terms=terms, window=layer.window and (number[layer.window[0]], layer.window[1]))


def _operator(term: Matrix | Conv) -> Operator:
    if isinstance(term, Conv):
        return term
    if sparse.issparse(term):
        return Sparse.of(sparse.csr_array(term))
    weight = torch.from_numpy(np.ascontiguousarray(term))
    return Diagonal(weight) if term.ndim == 1 else Dense(weight)


def _is_diagonal(term: Matrix | Conv) -> bool:
    return isinstance(term, np.ndarray) and term.ndim == 1


def _convolutions(x: Affine) -> list[Conv]:
    return [term for term in x.terms.values() if isinstance(term, Conv)]


def _by_channel(factors: np.ndarray, channels: int) -> np.ndarray | None:
    """One factor per channel, if they do not vary within a channel."""
    table = factors.reshape(channels, -1)
    return table[:, 0] if (table == table[:, :1]).all() else None


def _channel_factors(x: Affine, conv: Conv) -> np.ndarray | None:
    terms = list(x.terms.values())
    return (
        _by_channel(np.asarray(terms[0]), conv.shape[0])
        if len(terms) == 1 and _is_diagonal(terms[0])
        else None
    )


def _folds(matrix: Matrix, term: Matrix | Conv) -> bool:
    """Whether the product is not much larger than its factors."""
    if isinstance(term, Conv):
        return False
    if _is_diagonal(term):
        return True
    if sparse.issparse(matrix) and sparse.issparse(term):
        entries = np.diff(term.indptr)[matrix.indices].sum()
    else:
        entries = matrix.shape[0] * term.shape[1]
    return entries <= 4 * (matrix.size + term.size)


def _product(matrix: Matrix, term: Matrix) -> Matrix:
    if not _is_diagonal(term):
        return matrix @ term
    if (term == 1).all():
        return matrix
    return matrix @ sparse.diags_array(term, format="csr") if sparse.issparse(matrix) else matrix * term


def _rescaled(factors: np.ndarray, term: Matrix | Conv) -> Matrix | Conv:
    if isinstance(term, Conv):
        per_filter = torch.from_numpy(factors.reshape(len(term.weight), -1)[:, 0])
        return replace(term, weight=term.weight * per_filter[:, None, None, None])
    if sparse.issparse(term):
        return sparse.diags_array(factors, format="csr") @ term
    return factors * term if term.ndim == 1 else factors[:, None] * term


def _sum(first: Matrix, second: Matrix) -> Matrix:
    if _is_diagonal(first) == _is_diagonal(second):
        return first + second
    diagonal, other = (first, second) if _is_diagonal(first) else (second, first)
    return sparse.diags_array(diagonal, format="csr") + other
