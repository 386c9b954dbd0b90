"""Zonotopes (DeepZ, Singh 2018): every value is a centre plus generators times symbols in [−1, 1]."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from proofmark.components.verification.bounds.crown import crown_bounds, enclosing, substitute
from proofmark.components.verification.bounds.intervals import Bounds
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.deadline import NEVER, Deadline
from proofmark.components.verification.graph.activations import Activation, Lines
from proofmark.components.verification.graph.network import Network

MOST_ENTRIES = 2**23
"""Beyond this many entries in a layer's generators, the same bounds are found backwards, in batches."""


def band(activation: Activation, lower: Tensor, upper: Tensor) -> Lines:
    return activation.band(lower, upper)


def zonotope_bounds(network: Network, region: Region, deadline: Deadline = NEVER) -> Bounds:
    """Bounds on every layer, each also within its interval bounds."""
    return forward_bounds(network, region, deadline) or crown_bounds(network, region, deadline, band)


def forward_bounds(network: Network, region: Region, deadline: Deadline = NEVER) -> Bounds | None:
    """Push the generators forwards. None if they grow too many, time runs out, or the region is not one box."""
    count = len(region.free)
    if region.ball is not None or region.lower.ndim > 2 or count * network.width > MOST_ENTRIES:
        return None
    bounds = Bounds.of_input(region)
    # Row 0 is the centre and the rest are generators. Rounding is carried beside them, as an interval.
    forms = {0: torch.cat([region.centre, _generators(region.radius[0], region.free)])}
    errors = [bounds.slack[0]]
    for at, layer in enumerate(network.layers[1:], 1):
        bounds.extend(network)
        form, error = pad(layer.bias[None], (0, 0, 0, count)), bounds.slack[at]
        for source, operator in layer.terms:
            form[: len(forms[source])] += operator.forward(forms[source])
            error = error + operator.absolute.forward(errors[source])
        radius = form[1:].abs().sum(0) + error
        bounds.narrow(at, form[:1] - radius, form[:1] + radius)
        if layer.activation is not None:
            slope, below, _, above = layer.activation.band(bounds.lower[at], bounds.upper[at])
            half = above / 2 if below is None else (above - below) / 2
            fresh = (half[0] != 0).nonzero()[:, 0]
            count += len(fresh)
            if count * max(later.size for later in network.layers[at:]) > MOST_ENTRIES or deadline.passed:
                return None
            form, error = torch.cat([form * slope, _generators(half[0], fresh)]), error * slope
            form[:1] += above - half
        needed = {source for later in network.layers[at + 1 :] for source, _ in later.terms}
        forms = {source: kept for source, kept in (forms | {at: form}).items() if source in needed}
        errors.append(error)
    return bounds


def _generators(sizes: Tensor, index: Tensor) -> Tensor:
    return sizes.new_zeros(len(index), len(sizes)).scatter(1, index[:, None], sizes[index, None])


def relevance(network: Network, region: Region, weights: Tensor, deadline: Deadline = NEVER) -> Tensor:
    """The coefficient of each input's own symbol in the zonotope of weights·output."""
    lines = enclosing(network, zonotope_bounds(network, region, deadline), band)
    return substitute(network, network.last, weights, lines, None).coefficients * region.radius
