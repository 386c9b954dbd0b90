"""From an L2 radius to one in another norm."""

from math import prod, sqrt

from proofmark.components.settings import Norm
from proofmark.components.threat import Domain


def l2_stretch(norm: Norm, domain: Domain, shape: tuple[int, ...]) -> float:
    """The L2 radius of the smallest ball that holds this norm's unit ball."""
    free = prod(shape) if domain.scale is None else int((domain.scale > 0).sum())
    return sqrt(free) if norm == "linf" else 1.0
