"""The one graph that every method works on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from proofmark.components.verification.graph.activations import RELU, Activation
from proofmark.components.verification.graph.operators import Conv, Dense, Operator

_TRACE_VALUES = 2**22


@dataclass(frozen=True)
class Layer:
    """z = bias + the sum of operator(value of an earlier layer), and value = activation(z)."""

    terms: tuple[tuple[int, Operator], ...]
    bias: Tensor
    activation: Activation | None = None
    error: Tensor | None = None
    """How far z may be from that sum: the rounding allowance of layers that were folded into this one."""
    window: tuple[int, Tensor] | None = None
    """If z is a maximum: over which layer, and for each z over which of its values. It tightens intervals."""

    @property
    def size(self) -> int:
        return len(self.bias)

    def combine(self, values: list[Tensor]) -> Tensor:
        """z, given the values of the earlier layers."""
        total = self.bias if self.terms else self.bias.expand(*values[0].shape[:-1], -1)
        for source, operator in self.terms:
            total = operator.forward(values[source]) + total
        return total

    def activate(self, z: Tensor) -> Tensor:
        return z if self.activation is None else self.activation(z)


@dataclass(frozen=True)
class Network:
    """Layers over flat values. The first is the input; the last is the output, and has no activation."""

    layers: tuple[Layer, ...]

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    @property
    def inputs(self) -> int:
        return self.layers[0].size

    @property
    def outputs(self) -> int:
        return self.layers[-1].size

    @cached_property
    def activations(self) -> dict[int, Activation]:
        return {at: layer.activation for at, layer in enumerate(self.layers) if layer.activation is not None}

    @property
    def size(self) -> int:
        """How many values a trace holds."""
        return sum(layer.size for layer in self.layers)

    @property
    def neurons(self) -> int:
        return sum(self.layers[at].size for at in self.activations)

    @property
    def weights(self) -> int:
        return sum(operator.weight.numel() for layer in self.layers for _, operator in layer.terms)

    @property
    def width(self) -> int:
        return max(layer.size for layer in self.layers)

    @property
    def piecewise_linear(self) -> bool:
        return all(activation is RELU for activation in self.activations.values())

    @property
    def convolutional(self) -> bool:
        return any(isinstance(operator, Conv) for layer in self.layers for _, operator in layer.terms)

    @property
    def trainable(self) -> bool:
        return any(operator.weight.requires_grad for layer in self.layers for _, operator in layer.terms)

    @cached_property
    def single(self) -> Network:
        """In float32, for searches whose result is confirmed afterwards."""
        return self._converted(lambda operator: operator.single, Tensor.float)

    def to(self, device: str | torch.device) -> Network:
        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device)

        return self._converted(lambda operator: operator.changed(move), move)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat([self.trace(part)[-1] for part in x.split(max(1, _TRACE_VALUES // self.size))])

    def trace(self, x: Tensor) -> list[Tensor]:
        """Every layer's z."""
        sums, values = [x], [x]
        for layer in self.layers[1:]:
            sums.append(layer.combine(values))
            values.append(layer.activate(sums[-1]))
        return sums

    def gradient(self, trace: list[Tensor], weights: Tensor) -> Tensor:
        """The gradient of weights·output at the traced inputs."""
        pending = {self.last: weights}
        for at in range(self.last, 0, -1):
            if at not in pending:
                continue
            a, layer = pending.pop(at), self.layers[at]
            if layer.activation is not None:
                a = a * layer.activation.derivative(trace[at])
            for source, operator in layer.terms:
                part = operator.backward(a)
                pending[source] = pending[source] + part if source in pending else part
        return pending[0] if pending else torch.zeros_like(trace[0])

    def activated(self) -> np.ndarray:
        """Which neurons, in the order of `matrix`, have an activation."""
        return np.concatenate([np.full(layer.size, layer.activation is not None) for layer in self.layers])

    def matrix(self) -> sparse.csr_array:
        """All weights, with the neurons of all layers numbered in a row."""
        offsets = np.cumsum([0, *(layer.size for layer in self.layers)])
        blocks = []
        for layer in self.layers:
            shape = layer.size, offsets[-1]
            parts = [
                (operator.rows(np.arange(layer.size)), offsets[source]) for source, operator in layer.terms
            ]
            moved = [
                sparse.csr_array((part.data, part.indices + by, part.indptr), shape) for part, by in parts
            ]
            blocks.append(sum(moved[1:], moved[0]) if moved else sparse.csr_array(shape))
        matrix = sparse.vstack(blocks, "csr")
        matrix.eliminate_zeros()
        return matrix

    def followed_by(self, weight: Tensor, bias: Tensor, on_inputs: Tensor | None = None) -> Network:
        """The network of weight·output + on_inputs·input + bias, folded into the last layer if that is dense."""
        head = self.layers[-1]
        direct = () if on_inputs is None else ((0, Dense(on_inputs)),)
        if not all(isinstance(operator, Dense) for _, operator in head.terms):
            return Network((*self.layers, Layer(((self.last, Dense(weight)), *direct), bias)))
        folded = tuple((source, Dense(operator.backward(weight))) for source, operator in head.terms)
        error = None if head.error is None else weight.abs() @ head.error
        return Network((*self.layers[:-1], Layer((*folded, *direct), weight @ head.bias + bias, error=error)))

    def _converted(
        self, operator: Callable[[Operator], Operator], tensor: Callable[[Tensor], Tensor]
    ) -> Network:
        def convert(layer: Layer) -> Layer:
            bias = tensor(layer.bias)
            return replace(
                layer,
                terms=tuple((source, operator(term)) for source, term in layer.terms),
                bias=bias,
                error=None if layer.error is None else tensor(layer.error),
                window=layer.window and (layer.window[0], layer.window[1].to(bias.device)),
            )

        return Network(tuple(map(convert, self.layers)))
