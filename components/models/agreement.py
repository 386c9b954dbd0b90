"""Whether two forms of a model give the same answers."""

import torch
from torch import Tensor

from proofmark.components.errors import Unsupported

TOLERANCE = 2e-4
"""As a share of the largest answer. Float32 round-off in deep networks stays well below it."""


def gap(found: Tensor, expected: Tensor, probabilities: bool = False) -> tuple[float, float]:
    """The largest difference, and the largest that round-off explains."""
    found, expected = found.double(), expected.double()
    if probabilities:  # Small probabilities show a difference only in their logarithm.
        found, expected = (each.clamp(min=1e-30).log() for each in (found, expected))
    same = (found == expected) | (found.isnan() & expected.isnan())
    difference = torch.where(same, 0, found - expected).abs().nan_to_num(torch.inf, torch.inf)
    scale = expected.nan_to_num(0, 0, 0).abs().max().item()
    return difference.max().item(), TOLERANCE * max(scale, 1.0 if probabilities else 1e-3)


def require_agreement(found: Tensor, expected: Tensor, what: str, probabilities: bool = False) -> None:
    difference, allowed = gap(found, expected, probabilities)
    if difference > allowed:
        raise Unsupported(
            f"{what} differs from the model's own runtime by {difference:.3g}, where {allowed:.2g} is allowed"
        )
