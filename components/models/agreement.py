"""Whether two forms of a model give the same answers."""

import torch
from torch import Tensor

from proofmark.components.errors import Unsupported
from proofmark.components.models.outputs import recognise

TOLERANCE = 2e-4
"""As a share of the largest answer. Float32 round-off in deep networks stays well below it."""
_NEAR_ZERO = 1e-6


def gap(found: Tensor, expected: Tensor) -> tuple[float, float]:
    """The largest difference, and the largest that round-off explains."""
    found, expected = found.double(), expected.double()
    same = (found == expected) | (found.isnan() & expected.isnan())
    difference = torch.where(same, 0, found - expected).abs().nan_to_num(torch.inf, torch.inf)
    scale = expected.nan_to_num(0, 0, 0).abs().max().item()
    return difference.max().item(), max(TOLERANCE * scale, _NEAR_ZERO)


def same(found: Tensor, expected: Tensor) -> bool:
    """Whether two calls gave one answer. Threads may add up in another order on each."""
    difference, allowed = gap(found, expected)
    return difference <= allowed / 20


def require_agreement(found: Tensor, expected: Tensor, what: str) -> None:
    if found.shape != expected.shape:
        raise Unsupported(f"{what} gives shape {tuple(found.shape)}, not {tuple(expected.shape)}")
    if expected.shape[1] > 2 and recognise(expected) == "probabilities":
        # A confident softmax shows a difference only in the logarithm of its small values.
        found, expected = (each.clamp(min=1e-30).log() for each in (found, expected))
    difference, allowed = gap(found, expected)
    if difference > allowed:
        raise Unsupported(
            f"{what} differs from the model's own runtime by {difference:.3g}, where {allowed:.2g} is allowed"
        )
