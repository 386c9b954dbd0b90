"""Which neuron to split."""

from dataclasses import replace

import torch
from torch import Tensor

from proofmark.components.verification.bounds.ascent import Branches, Dual, Tuned

_NARROWEST = 1e-5
"""A curve's interval is not split below this relative width."""


def splittable(dual: Dual, rows: Branches) -> Tensor:
    """(rows, neurons): where a split would still tighten the relaxation."""
    parts = [
        kind.bends(rows.lower[:, dual.spans[at]], rows.upper[:, dual.spans[at]])
        for at, kind in dual.kinds.items()
    ]
    wide = rows.upper - rows.lower > _NARROWEST * (rows.upper + rows.lower).abs()
    return torch.cat(parts, 1) & wide if parts else wide


def costs_and_cuts(dual: Dual, tuned: Tuned) -> tuple[Tensor, Tensor]:
    """What each neuron's relaxation costs each row's bound, and where the neuron would be cut."""
    rows = tuned.branches
    cuts, costs = torch.empty_like(rows.alpha), torch.zeros_like(rows.alpha)
    for at, family in dual.relax(rows.lower, rows.upper).items():
        span, kind = dual.spans[at], dual.kinds[at]
        lower, upper, a = rows.lower[:, span], rows.upper[:, span], tuned.coefficients[:, span]
        lines = family.lines(rows.alpha[:, span])
        cuts[:, span] = kind.cut(lower, upper)
        gauges = kind.gauges(lower, upper)
        for z, share in [
            *((z, 0.65 / len(gauges)) for z in gauges),
            (tuned.z[:, span].clamp(lower, upper), 0.35),
        ]:
            costs[:, span] += share * a * (kind(z) - lines.taken(a, z))
    return costs.nan_to_num(0.0).clamp(min=0), cuts


def halves(dual: Dual, tuned: Tuned, trials: int) -> Branches:
    """Split each row at the best of its few costliest neurons. Every row must have one that is splittable."""
    rows = tuned.branches
    costs, cuts = costs_and_cuts(dual, tuned)
    top = torch.where(splittable(dual, rows), costs, -torch.inf).topk(min(trials, costs.shape[1]))
    each = torch.arange(len(rows), device=cuts.device)[:, None].expand_as(top.indices).ravel()
    pairs = zip(each.split(dual.batch // 2), top.indices.ravel().split(dual.batch // 2), strict=True)
    bounds = torch.cat([dual.estimate(_split(rows, row, neuron, cuts)) for row, neuron in pairs])
    merit = bounds.reshape(len(rows), -1, 2).sum(2)
    choice = merit.nan_to_num().masked_fill(top.values < 0, -torch.inf).argmax(1, keepdim=True)
    return _split(rows, each.unique(), top.indices.gather(1, choice)[:, 0], cuts)


def _split(rows: Branches, row: Tensor, neuron: Tensor, cuts: Tensor) -> Branches:
    """Each chosen row twice: with its neuron's z below its cut, then above."""
    edge = cuts[row, neuron, None].repeat_interleave(2, 0)
    both = rows[row.repeat_interleave(2)]
    both.upper[0::2].scatter_(1, neuron[:, None], edge[0::2])
    both.lower[1::2].scatter_(1, neuron[:, None], edge[1::2])
    return replace(
        both,
        neuron=torch.cat([both.neuron, neuron.repeat_interleave(2)[:, None]], 1),
        side=torch.cat([both.side, edge.new_tensor([[1.0], [-1.0]]).repeat(len(row), 1)], 1),
        edge=torch.cat([both.edge, edge], 1),
        beta=torch.cat([both.beta, torch.zeros_like(edge)], 1),
    )
