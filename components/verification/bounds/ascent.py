"""α-CROWN (Xu 2021) and β-CROWN (Wang 2021): tune the free parameters of a CROWN bound.

Every choice of parameters gives a sound bound. So they are tuned in float32, and only `confirm`,
in float64, proves anything. The slope of the bound in each parameter comes from one forward pass
through the relaxed network, which costs far less than automatic differentiation.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from proofmark.components.verification.bounds.crown import Linear, substitute
from proofmark.components.verification.bounds.intervals import Bounds
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.graph.activations import ROUNDING, Lines, Relaxation
from proofmark.components.verification.graph.network import Network

_BATCH_ENTRIES = 2**20


@dataclass(frozen=True)
class Branches:
    """A batch of things to bound, one per row: weights·z of a layer, on a part of the region."""

    weights: Tensor
    members: Tensor
    """Among which z the weights may be shared out: the margins of the row's case."""
    lower: Tensor
    upper: Tensor
    alpha: Tensor
    """These three have a column for each neuron before the layer."""
    neuron: Tensor
    side: Tensor
    edge: Tensor
    beta: Tensor
    """These four have a column for each split so far: side·(z of neuron − edge) ≤ 0, and its multiplier."""

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Tensor | slice) -> Branches:
        parts = vars(self).values()
        if isinstance(rows, slice):
            return Branches(*(part[rows] for part in parts))
        index = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        return Branches(*(part.index_select(0, index) for part in parts))

    @classmethod
    def joined(cls, parts: list[Branches]) -> Branches:
        def join(tensors: list[Tensor]) -> Tensor:
            width = max(tensor.shape[1] for tensor in tensors)
            return torch.cat([t if t.shape[1] == width else pad(t, (0, width - t.shape[1])) for t in tensors])

        if len(parts) == 1:
            return parts[0]
        return cls(*(join([getattr(part, field.name) for part in parts]) for field in fields(cls)))


class Tuned(NamedTuple):
    branches: Branches
    estimate: Tensor
    """The bound in float32, which proves nothing."""
    coefficients: Tensor
    z: Tensor
    """For each neuron, averaged over the last steps: what multiplies its value, and its relaxed z."""

    def only(self, rows: Tensor) -> Tuned:
        return Tuned(*(part[rows] for part in self))  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: list[Tuned]) -> Tuned:
        branches, *tensors = zip(*parts, strict=True)
        return cls(Branches.joined(list(branches)), *map(torch.cat, tensors))


class Dual:
    """Bounds on one layer of a network, as a function of the parameters in `Branches`."""

    def __init__(self, network: Network, region: Region, bounds: Bounds, at: int) -> None:
        self.network, self.region, self.bounds, self.at = network, region, bounds, at
        self.kinds = {index: kind for index, kind in network.activations.items() if index < at}
        ends = list(accumulate((network.layers[index].size for index in self.kinds), initial=0))
        self.spans = {index: slice(ends[n], ends[n + 1]) for n, index in enumerate(self.kinds)}
        self.neurons = ends[-1]
        self.batch = max(2, min(512, _BATCH_ENTRIES // (network.inputs + 2 * ends[-1])))
        self.batch -= self.batch % 16 * (self.batch > 16)

    def ends(self) -> tuple[Tensor, Tensor]:
        """The neurons' bounds on the whole region, in float32."""
        nothing = self.region.single.lower[:, :0]
        lower, upper = (
            torch.cat([nothing, *(_outwards(ends[index], way) for index in self.kinds)], 1)
            for ends, way in ((self.bounds.lower, -torch.inf), (self.bounds.upper, torch.inf))
        )
        return lower, upper

    def roots(self, weights: Tensor, members: Tensor | None = None) -> Branches:
        """Rows for the whole region, with the parameters of plain CROWN."""
        nothing, (lower, upper) = weights[:, :0].float(), self.ends()
        alpha = torch.cat([nothing[:1], *(family.start for family in self.relax(lower, upper).values())], 1)
        shared = (part.expand(len(weights), -1) for part in (lower, upper, alpha))
        members = nothing.bool() if members is None else members
        return Branches(weights.float(), members, *shared, nothing.long(), nothing, nothing, nothing)  # type: ignore[call-arg]

    def relax(self, lower: Tensor, upper: Tensor) -> dict[int, Relaxation]:
        return {
            at: kind.relax(lower[:, self.spans[at]], upper[:, self.spans[at]])
            for at, kind in self.kinds.items()
        }

    def confirm(self, rows: Branches) -> Tensor:
        """The sound bound for each row's parameters."""
        names = ("weights", "lower", "upper", "alpha", "side", "edge", "beta")
        rows = replace(rows, **{name: getattr(rows, name).double() for name in names})
        weights = rows.weights.where(rows.members, 0.0).relu() if rows.members.shape[1] else rows.weights
        rows = replace(rows, weights=weights, beta=rows.beta.relu())  # Soundness must not rest on the tuning.
        line, _ = self.line(self.network, rows, self.relax(rows.lower, rows.upper), self.bounds.slack)
        return line.minimum(self.region) - ROUNDING * (rows.beta * rows.edge.abs()).sum(1)

    def minimisers(self, rows: Branches) -> Tensor:
        """The inputs at which each row's linear bound is least: good guesses at a counterexample."""
        line, _ = self.line(self.network.single, rows, self.relax(rows.lower, rows.upper), None)
        return self.region.single.minimiser(line.coefficients)

    def estimate(self, rows: Branches) -> Tensor:
        line, _ = self.line(self.network.single, rows, self.relax(rows.lower, rows.upper), None)
        return line.minimum(self.region.single)

    def tune(self, rows: Branches, steps: int, rate: float, deadline: Deadline, goal: float = 0.0) -> Tuned:
        """Gradient ascent on each row, which stops once its bound is above the goal."""
        climb = _Climb(self, rows, goal)
        for step in range(steps):
            if deadline.passed or not climb.evaluate():
                break
            climb.move(rate * 0.3 ** (step / steps))
        else:
            climb.evaluate()
        return climb.result

    def line(
        self, network: Network, rows: Branches, families: dict[int, Relaxation], slack: list[Tensor] | None
    ) -> tuple[Linear, dict[int, Lines]]:
        lines = {at: family.lines(rows.alpha[:, self.spans[at]]) for at, family in families.items()}
        if not rows.beta.shape[1]:
            return substitute(network, self.at, rows.weights, lines, slack), lines
        signed = rows.side * rows.beta
        spread = torch.zeros_like(rows.alpha).scatter_add_(1, rows.neuron, signed)
        multipliers = {at: spread[:, span] for at, span in self.spans.items()}
        line = substitute(network, self.at, rows.weights, lines, slack, multipliers)
        return line._replace(constant=line.constant - (signed * rows.edge).sum(1)), lines


class _Climb:
    """The state of one ascent. It keeps each row's best parameters, and sets aside the rows that are done."""

    def __init__(self, dual: Dual, rows: Branches, goal: float) -> None:
        self.dual, self.rows, self.goal, self.moves = dual, rows, goal, 0
        self.families = dual.relax(rows.lower, rows.upper)
        self.index = torch.arange(len(rows), device=rows.alpha.device)
        free = {"alpha": True, "beta": rows.beta.shape[1] > 0, "weights": (rows.members.sum(1) > 1).any()}
        self.names = [name for name, is_free in free.items() if is_free]
        self.moments: dict[str, Tensor] = {}
        best = replace(rows, **{name: getattr(rows, name).clone() for name in self.names})
        nothing = rows.alpha.new_zeros(2, *rows.alpha.shape)
        self.result = Tuned(best, nothing.new_full((len(rows),), -torch.inf), *nothing)

    def evaluate(self) -> bool:
        """Bound the rows as they are. False once none is left below the goal."""
        self.line, self.lines = self.dual.line(self.dual.network.single, self.rows, self.families, None)
        self.bound = self.line.minimum(self.dual.region.single)
        better = (self.bound > self.result.estimate[self.index]).nonzero()[:, 0]
        places = self.index[better]
        self.result.estimate[places] = self.bound[better]
        for name in self.names if self.moves else ():
            improved = getattr(self.rows, name).index_select(0, better)
            getattr(self.result.branches, name).index_copy_(0, places, improved)
        self.going = ~(self.result.estimate[self.index] > self.goal)
        return bool(self.going.any())

    def move(self, rate: float) -> None:
        self.moves += 1
        rows, (slopes, coefficients) = self.rows, self._slopes()
        wish = self._wish({name: self._adam(name, slopes[name]) for name in self.names}, coefficients, rate)
        # Polyak's rule: a bound that is nearly at its goal needs only a short step, and a long one would overshoot.
        promise = sum(torch.linalg.vecdot(slopes[name], wish[name] - getattr(rows, name)) for name in wish)
        share = (2 * (self.goal - self.bound) / abs(promise)).nan_to_num(0.0).clamp(0, 1)[:, None]
        self.rows = replace(rows, **{name: getattr(rows, name).lerp(wish[name], share) for name in wish})
        if self.going.sum() <= 0.75 * len(rows):
            self.rows, self.index = self.rows[self.going], self.index[self.going]
            self.moments = {name: value[:, self.going] for name, value in self.moments.items()}
            self.families = self.dual.relax(self.rows.lower, self.rows.upper)

    def _wish(self, steps: dict[str, Tensor], coefficients: Tensor, rate: float) -> dict[str, Tensor]:
        """The parameters after a full step, back within their ranges."""
        rows = self.rows
        wish = {"alpha": rows.alpha.add(steps["alpha"], alpha=rate).clamp_(0, 1)}
        if "beta" in steps:
            size = coefficients.abs()  # A multiplier is in the units of its neuron's coefficient.
            scale = 1.5 * (size.gather(1, rows.neuron) + size.mean(1, keepdim=True)) + 0.2 * rows.beta
            wish["beta"] = rows.beta.addcmul(steps["beta"], scale, value=rate).relu_()
        if "weights" in steps:
            weights = rows.weights.add(steps["weights"], alpha=rate / 2).relu_()
            wish["weights"] = weights / weights.sum(1, keepdim=True)
        return wish

    def _slopes(self) -> tuple[dict[str, Tensor], Tensor]:
        """The bound's slope in each parameter, from the relaxed network's values where the bound is least."""
        dual, rows, layers = self.dual, self.rows, self.dual.network.single.layers
        coefficients, z, on_alpha = rows.alpha.new_zeros(3, *rows.alpha.shape)
        values = [dual.region.single.minimiser(self.line.coefficients)]
        for at in range(1, dual.at):
            values.append(layers[at].combine(values))
            if at in self.line.on_values:
                a, span = self.line.on_values[at], dual.spans[at]
                coefficients[:, span], z[:, span] = a, values[at]
                on_alpha[:, span] = self.families[at].ascent(a, values[at])
                values[at] = self.lines[at].taken(a, values[at])
        for average, latest in ((self.result.coefficients, coefficients), (self.result.z, z)):
            updated = average.index_select(0, self.index).lerp_(latest, max(1 / self.moves, 0.2))
            average.index_copy_(0, self.index, updated)
        slopes = {"alpha": on_alpha, "beta": rows.side * (z.gather(1, rows.neuron) - rows.edge)}
        if "weights" in self.names:
            margins = layers[dual.at].combine(values)
            slopes["weights"] = (margins - (margins * rows.weights).sum(1, keepdim=True)) * rows.members
        return slopes, coefficients

    def _adam(self, name: str, slope: Tensor) -> Tensor:
        if name not in self.moments:
            self.moments[name] = slope.new_zeros(2, *slope.shape)
        mean, square = self.moments[name]
        mean.lerp_(slope, max(1 / self.moves, 0.5))
        square.lerp_(slope * slope, max(1 / self.moves, 0.05))
        return (square + 1e-30).rsqrt_().mul_(mean).nan_to_num_()


def _outwards(ends: Tensor, way: float) -> Tensor:
    """To float32, without rounding into the interval."""
    rounded = ends.float()
    inside = rounded < ends if way > 0 else rounded > ends
    return torch.where(inside, rounded.nextafter(torch.tensor(way).to(rounded)), rounded)
