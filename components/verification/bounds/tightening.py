"""Tighter bounds on single neurons, each with α values and a few splits of its own.

Loose inner bounds compound from layer to layer, so in a deep network this gains far more than
splitting for the outputs alone.
"""

from contextlib import suppress

import torch
from torch import Tensor

from proofmark.components.verification.bounds.ascent import Dual, Tuned
from proofmark.components.verification.bounds.branching import halves, splittable
from proofmark.components.verification.bounds.crown import crown_bounds
from proofmark.components.verification.bounds.intervals import Bounds
from proofmark.components.verification.bounds.reduction import reduce_network
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.cores import lanes, shared_out, side_by_side
from proofmark.components.verification.deadline import Deadline, OutOfTime
from proofmark.components.verification.graph.activations import RELU
from proofmark.components.verification.graph.network import Network

_MOST_LEAVES = 2**24
"""How many neuron entries the leaves of the batches in hand may hold."""


def optimised_bounds(network: Network, region: Region, deadline: Deadline) -> Bounds:
    """α-CROWN on every neuron that bends, and on the outputs."""
    bounds = crown_bounds(network, region, deadline)
    outputs = torch.ones(network.outputs, dtype=torch.bool, device=region.lower.device)
    with suppress(OutOfTime):
        if smaller := reduce_network(network, region, bounds, outputs, deadline):
            network, region, bounds, _ = smaller
        tighten(network, region, bounds, 0, deadline.share(0.8))
        for sign in (1.0, -1.0):
            _tighten_layer(Dual(network, region, bounds, network.last), outputs, sign, 0, deadline, steps=40)
    return bounds


def tighten(
    network: Network,
    region: Region,
    bounds: Bounds,
    splits: int,
    deadline: Deadline,
    only: dict[int, Tensor] | None = None,
) -> None:
    """Narrow the bounds of the neurons that bend, layer by layer, for as long as there is time."""
    for at, kind in list(network.activations.items())[1:]:
        for sign in (-1.0, 1.0):
            wanted = kind.bends(bounds.lower[at][0], bounds.upper[at][0]) & (
                True if only is None else only[at]
            )
            _tighten_layer(Dual(network, region, bounds, at), wanted, sign, splits, deadline, steps=6)


def _tighten_layer(
    dual: Dual, wanted: Tensor, sign: float, splits: int, deadline: Deadline, steps: int
) -> None:
    """Raise the lower bounds of these neurons if the sign is positive, and else lower their upper bounds."""
    layer, index = dual.network.layers[dual.at], wanted.nonzero()[:, 0]
    ends = dual.bounds.lower[dual.at] if sign > 0 else dual.bounds.upper[dual.at]
    goal = 0.0 if layer.activation is RELU else torch.inf
    batch = max(1, min(dual.batch, _MOST_LEAVES // (lanes() * (splits + 1) * (dual.neurons + 1))))

    def least(part: Tensor) -> Tensor:
        if deadline.passed:
            return sign * ends[0, part]
        weights = ends.new_zeros(len(part), layer.size).scatter_(1, part[:, None], sign)
        return _branched(
            dual, dual.tune(dual.roots(weights), steps, 0.5, deadline, goal), splits, goal, deadline
        )

    if len(index):
        found = torch.cat(side_by_side(least, index.split(shared_out(len(index), batch))))
        ends[0, index] = sign * (sign * ends[0, index]).fmax(found)


def _branched(dual: Dual, leaves: Tuned, splits: int, goal: float, deadline: Deadline) -> Tensor:
    """Each root's bound, after its lowest leaf has been split so many times."""
    least = dual.confirm(leaves.branches).nan_to_num(-torch.inf, -torch.inf, -torch.inf)
    floor, root = least, torch.arange(len(least), device=least.device)
    for _ in range(splits):
        lowest = ((least == floor[root]) & (least < goal)).nonzero()[:, 0]
        lowest = torch.full_like(root[: len(floor)], -1).scatter(
            0, root[lowest], lowest
        )  # One for each root.
        lowest = lowest[lowest >= 0]
        lowest = lowest[splittable(dual, leaves.branches[lowest]).any(1)]
        if len(lowest) == 0 or deadline.passed:
            break
        children = dual.tune(halves(dual, leaves.only(lowest), trials=3), 3, 0.2, deadline, goal)
        found = dual.confirm(children.branches).nan_to_num(-torch.inf, -torch.inf, -torch.inf)
        rest = torch.ones_like(root, dtype=torch.bool).index_fill(0, lowest, False)
        leaves = Tuned.joined([leaves.only(rest), children])
        least = torch.cat([least[rest], found.maximum(least[lowest].repeat_interleave(2))])
        root = torch.cat([root[rest], root[lowest].repeat_interleave(2)])
        floor = floor.scatter_reduce(0, root, least, "amin", include_self=False)
    return floor
