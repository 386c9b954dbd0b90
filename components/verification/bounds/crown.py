"""CROWN (Zhang 2018): carry a linear bound backwards from a layer to the input. Differentiable."""

from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import NamedTuple

import torch
from torch import Tensor

from proofmark.components.verification.bounds.coefficients import Rows, SparseRows, densely, pass_back
from proofmark.components.verification.bounds.intervals import Bounds
from proofmark.components.verification.bounds.region import Region, dot
from proofmark.components.verification.deadline import NEVER, Deadline
from proofmark.components.verification.graph.activations import Activation, Lines
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.graph.operators import Conv

Enclose = Callable[[Activation, Tensor, Tensor], Lines]

DENSE_ENTRIES = 2**19
"""How many coefficients are carried at a time: few enough to stay in the cache."""
MOST_ENTRIES = 2**24
"""The same for rows that start sparse, should they all fill up."""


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


def picking(network: Network, at: int, index: Tensor, signs: Tensor) -> Iterator[tuple[slice, Rows]]:
    """Rows that each pick one z of a layer with a sign, in batches of bounded memory."""
    size, count = network.layers[at].size, index.shape[-1]
    width = max(layer.size for layer in network.layers[: at + 1]) * signs[..., :1].numel()
    local = signs.ndim == 1 and signs.is_cpu and not signs.requires_grad and size * count > DENSE_ENTRIES // 8
    local = local and not any(
        operator.weight.requires_grad for layer in network.layers for _, operator in layer.terms
    )
    step = max(16, DENSE_ENTRIES // max(width, 1))
    start = 0
    while start < count:
        part, began = slice(start, start + step), perf_counter()
        if local:
            yield part, SparseRows.picking(index[part], signs[part], size)
        else:
            yield (
                part,
                signs.new_zeros(*signs[..., part].shape, size).scatter(
                    -1, index[..., part, None], signs[..., part, None]
                ),
            )
        start += step
        if local and perf_counter() - began < 0.02:
            step = min(4 * step, max(step, MOST_ENTRIES // width))


def crown_bounds(
    network: Network, region: Region, deadline: Deadline = NEVER, enclose: Enclose = crown_lines
) -> Bounds:
    """Bounds on every layer. Neurons that the deadline leaves no time for keep their interval bounds."""
    bounds, lines = Bounds.of_input(region), dict[int, Lines]()
    typical = network.trace(region.centre)
    for at, layer in enumerate(network.layers[1:], 1):
        bounds.extend(network)
        exact = region.ball is None and len(layer.terms) == 1 and layer.terms[0][0] == 0
        if at == network.last:
            for sign in (1.0, -1.0):
                everywhere = torch.ones_like(typical[at], dtype=torch.bool)
                _refine(network, region, bounds, lines, everywhere, torch.full_like(typical[at], sign), NEVER)
        elif layer.activation is not None:
            # The side nearer to zero goes first: once it shows a ReLU to be stable, the other is not needed.
            near = torch.where(typical[at] >= 0, 1.0, -1.0).to(typical[at].dtype)
            for signs in () if exact else (near, -near):
                wanted = layer.activation.bends(bounds.lower[at], bounds.upper[at])
                wanted = wanted | (bounds.upper[at] > 1e4 * (1 + typical[at].abs().max()))
                _refine(network, region, bounds, lines, wanted, signs, deadline)
            lines[at] = enclose(layer.activation, bounds.lower[at], bounds.upper[at])
    return bounds


def _refine(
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
    for part, rows in picking(network, at, index, signs.gather(-1, index)):
        if deadline.passed:
            break
        found = substitute(network, at, rows, lines, bounds.slack).minimum(region)
        least = least.scatter(-1, index[..., part], found)
    lower, upper = torch.where(signs > 0, least, -torch.inf), torch.where(signs < 0, -least, torch.inf)
    bounds.narrow(at, lower.unsqueeze(-2), upper.unsqueeze(-2))


def in_patches(network: Network, at: int, wanted: Tensor) -> Tensor:
    """The wanted neurons, with neighbours in the image next to each other. A batch is padded with others."""
    if wanted.ndim > 1:
        return wanted.float().topk(int(wanted.sum(-1).max())).indices
    index = wanted.nonzero()[:, 0]
    for _, operator in network.layers[at].terms:
        if isinstance(operator, Conv):
            return index[(index % (len(wanted) // len(operator.weight))).argsort(stable=True)]
    return index
