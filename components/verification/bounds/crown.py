"""CROWN (Zhang 2018): carry a linear bound backwards from a layer to the input. Differentiable."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from proofmark.components.verification.bounds.batches import in_batches, in_patches
from proofmark.components.verification.bounds.coefficients import Rows, SparseRows, densely, pass_back
from proofmark.components.verification.bounds.intervals import Bounds
from proofmark.components.verification.bounds.region import Region, dot
from proofmark.components.verification.deadline import NEVER, Deadline
from proofmark.components.verification.graph.activations import Activation, Lines
from proofmark.components.verification.graph.network import Layer, Network

Enclose = Callable[[Activation, Tensor, Tensor], Lines]


class Linear(NamedTuple):
    """coefficients·input + constant, which is at most the function that was bounded."""

    coefficients: Rows
    constant: Tensor
    on_values: dict[int, Tensor]
    """The coefficients that met each activation."""

    def minimum(self, region: Region) -> Tensor:
        a = self.coefficients
        return self.constant + region.minimum(a if region.ball is None else densely(a))


def substitute(
    network: Network,
    at: int,
    a: Rows,
    lines: Mapping[int, Lines],
    slack: list[Tensor] | None,
    multipliers: Mapping[int, Tensor] | None = None,
) -> Linear:
    """Bound a·z of layer `at`, plus multipliers·z of earlier layers, from below by a function of the input."""
    pending, on_values = {at: a}, {}
    constant = dot(a, torch.zeros_like(network.layers[at].bias))
    for index in range(at, 0, -1):
        if multipliers and index in multipliers and index not in pending:
            pending[index] = torch.zeros_like(multipliers[index])
        if index not in pending:
            continue
        a, layer = pending.pop(index), network.layers[index]
        if index < at and layer.activation is not None:
            on_values[index] = a
            a, offset = _relaxed(a, lines[index])
            constant = constant + offset
            if multipliers:
                a = a + multipliers[index]
        constant = constant + dot(a, layer.bias)
        if slack is not None:
            constant = constant - dot(a.abs(), slack[index])
        for source, operator in layer.terms:
            pass_back(pending, source, a, operator)
    return Linear(
        pending[0] if pending else constant.new_zeros(*constant.shape, network.inputs), constant, on_values
    )


def _relaxed(a: Rows, lines: Lines) -> tuple[Rows, Tensor]:
    """Positive coefficients take the lower line, and negative ones the upper."""
    positive = a.relu()
    result: Rows
    if isinstance(a, SparseRows):
        offset = dot(a, lines.upper_offset) - dot(positive, lines.upper_offset)
        result = a.weighed(lines.lower_slope, lines.upper_slope)
    else:
        negative = a - positive
        offset = dot(negative, lines.upper_offset)
        result = torch.addcmul(negative * lines.upper_slope, positive, lines.lower_slope)
    return result, offset if lines.lower_offset is None else offset + dot(positive, lines.lower_offset)


def crown_lines(activation: Activation, lower: Tensor, upper: Tensor) -> Lines:
    return activation.lines(lower, upper)


def enclosing(network: Network, bounds: Bounds, enclose: Enclose = crown_lines) -> dict[int, Lines]:
    return {at: enclose(kind, bounds.lower[at], bounds.upper[at]) for at, kind in network.activations.items()}


def crown_bounds(
    network: Network, region: Region, deadline: Deadline = NEVER, enclose: Enclose = crown_lines
) -> Bounds:
    """Bounds on every layer. Neurons that the deadline leaves no time for keep their interval bounds."""
    bounds, lines = Bounds.of_input(region), dict[int, Lines]()
    for at, typical in enumerate(network.trace(region.centre)[1:], 1):
        bounds.extend(network)
        layer, share = network.layers[at], deadline if at == network.last else deadline.share(0.6)
        exact = region.ball is None and [source for source, _ in layer.terms] == [0]
        # The side nearer to zero goes first: once it shows a ReLU to be stable, the other is not needed.
        near = torch.where(typical >= 0, 1.0, -1.0).to(typical.dtype)
        for signs in (near, -near) if not exact and (layer.activation or at == network.last) else ():
            refine(network, region, bounds, lines, _wanted(layer, bounds, typical), signs, share)
        if layer.activation is not None:
            lines[at] = enclose(layer.activation, bounds.lower[at], bounds.upper[at])
    return bounds


def _wanted(layer: Layer, bounds: Bounds, typical: Tensor) -> Tensor:
    """Every output, every neuron that may bend, and any so loose that its rounding allowance would tell."""
    if layer.activation is None:
        return torch.ones_like(typical, dtype=torch.bool)
    loose = bounds.upper[-1] > 1e4 * (1 + typical.abs().amax(-1, keepdim=True))
    return layer.activation.bends(bounds.lower[-1], bounds.upper[-1]) | loose


def refine(
    network: Network,
    region: Region,
    bounds: Bounds,
    lines: dict[int, Lines],
    wanted: Tensor,
    signs: Tensor,
    deadline: Deadline,
) -> None:
    """Tighten the newest layer's lower bounds where the sign is positive, and else its upper bounds."""
    at, wanted, signs = len(bounds.lower) - 1, wanted.squeeze(-2), signs.squeeze(-2)
    index = in_patches(network, at, wanted)
    least = torch.full_like(signs, -torch.inf)

    def bound(rows: Rows) -> Tensor:
        return substitute(network, at, rows, lines, bounds.slack).minimum(region)

    for part, found in in_batches(bound, network, at, index, signs.gather(-1, index), deadline):
        least = least.scatter(-1, index[..., part], found)
    least = least.where(wanted, -torch.inf)  # So that a region's bounds do not depend on its batch.
    lower, upper = torch.where(signs > 0, least, -torch.inf), torch.where(signs < 0, -least, torch.inf)
    bounds.narrow(at, lower.unsqueeze(-2), upper.unsqueeze(-2))
