"""An answer, or the truth, in a form that the report can draw over its sample."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class Box(NamedTuple):
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom, in the sample's pixels."""
    label: str
    score: float | None = None


class Neighbour(NamedTuple):
    x: np.ndarray
    """A sample of the gallery."""
    label: str
    matches: bool


@dataclass(frozen=True)
class Depiction:
    caption: str
    """The answer in a few words, such as 'crack, 93%'."""
    boxes: tuple[Box, ...] = ()
    mask: np.ndarray | None = None
    """A class index for each pixel; negative where there is none."""
    neighbours: tuple[Neighbour, ...] = ()
    """The nearest first."""
    forecast: np.ndarray | None = None
    """(channels, steps) that follow the sample."""
    channels: tuple[str, ...] = ()
    """The names of the forecast's channels."""
