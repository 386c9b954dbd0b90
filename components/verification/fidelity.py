"""Ties a proof about the imported network to the model that the user runs."""

import torch
from torch import Tensor

from proofmark.components.errors import Unsupported

PROBABILITY_TIE = 2.0**-21
"""Logits this close may give the same float32 probability."""
_FLOAT32 = 2.0**-22
_MISMATCH = 1e-3
_GAP_FACTOR = 8
_SCATTERED = 6


def probes(lower: Tensor, upper: Tensor) -> Tensor:
    """Points of a box on which to compare. The random ones differ between inputs, so that a wrong index shows."""
    shares = torch.rand(_SCATTERED, *lower.shape[1:], generator=torch.Generator().manual_seed(0)).to(lower)
    shares[::2] = shares[::2].round()
    return torch.cat([(lower + upper) / 2, lower, upper, lower + shares * (upper - lower)])


def cushion(ours: Tensor, theirs: Tensor) -> Tensor:
    """For each output, the room that a proof leaves for the model's own rounding.

    Both arguments are (points, outputs). If they differ by more than rounding explains, nothing can be proven.
    """
    if ours.shape != theirs.shape:
        raise Unsupported(f"The model gives {theirs.shape[1]} outputs, but its graph gives {ours.shape[1]}.")
    gap = (ours - theirs.to(ours)).abs()
    if gap.max() > _MISMATCH * max(float(ours.abs().max()), 1.0) and theirs.isfinite().all():
        raise Unsupported(
            f"The model and its graph in real arithmetic differ by {gap.max():.3g}, "
            "so a proof about the graph would say nothing about the model."
        )
    return (_GAP_FACTOR * gap.max() + _FLOAT32 * ours.abs().amax(0)).nan_to_num(torch.nan, torch.nan)
