"""Ties a proof about the imported network to the model that the user runs."""

import torch
from torch import Tensor

from proofmark.components.errors import Unsupported
from proofmark.components.models.model import Model
from proofmark.components.threat import Threat
from proofmark.components.verification.graph.network import Network

JUDGE_SLACK = 1 + 2e-9
"""The judge admits a point this far beyond the budget, so a proof must reach as far."""
PROBABILITY_TIE = 2.0**-21
"""Logits this close may give the same float32 probability."""
_FLOAT32 = 2.0**-22
_MISMATCH = 1e-3
_GAP_FACTOR = 8
_SCATTERED = 6


def require_steady(model: Model) -> None:
    if model.random:
        raise Unsupported("The model's answers are random, so nothing can be proven about them.")


def probes(lower: Tensor, upper: Tensor) -> Tensor:
    """(boxes, points, ...) on which to compare. The random ones differ between inputs, so that a wrong index shows."""
    shares = torch.rand(_SCATTERED, *lower.shape[1:], generator=torch.Generator().manual_seed(0)).to(lower)
    shares[::2] = shares[::2].round()
    lower, upper = lower[:, None], upper[:, None]
    return torch.cat([(lower + upper) / 2, lower, upper, lower + shares * (upper - lower)], 1)


def points_around(x: Tensor, threat: Threat) -> Tensor:
    """Each sample, followed by the probes of its region."""
    return torch.cat([x[:, None], probes(*threat.box(x)).float()], 1)


def cushion(ours: Tensor, theirs: Tensor) -> Tensor:
    """For each output, the room that a proof leaves for the model's own rounding.

    Both arguments are (..., points, outputs). If they differ by more than rounding explains, nothing can be proven.
    """
    if ours.shape != theirs.shape:
        raise Unsupported(
            f"The model gives {theirs.shape[-1]} outputs, but its graph gives {ours.shape[-1]}."
        )
    gap, sizes = (ours - theirs.to(ours)).abs().amax((-2, -1)), ours.abs().amax(-2)
    unexplained = (gap > _MISMATCH * sizes.amax(-1).clamp(min=1)) & theirs.to(ours).isfinite().all((-2, -1))
    if unexplained.any():
        raise Unsupported(
            f"The model and its graph in real arithmetic differ by {gap[unexplained].max():.3g}, "
            "so a proof about the graph would say nothing about the model."
        )
    return (_GAP_FACTOR * gap[..., None] + _FLOAT32 * sizes).nan_to_num(torch.nan, torch.nan)


def sample_cushions(network: Network, model: Model, points: Tensor) -> Tensor:
    """(samples, outputs), from the `points_around` them."""
    flat = points.flatten(0, 1)
    ours = network(flat.flatten(1).to(network.layers[0].bias))
    room = cushion(*(part.unflatten(0, points.shape[:2]) for part in (ours, model.graph_scores(flat))))
    return room + tie_of(model)


def tie_of(model: Model) -> float:
    return 0.0 if model.before_activation is None else PROBABILITY_TIE
