"""The increasing functions between linear maps, and the lines that enclose them on an interval.

Leaky ReLU, clip and max pooling are built from ReLU, tanh from sigmoid, and softmax from exp and log.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

ROUNDING = 2.0**-40
"""The relative error allowed for each float64 sum: 8,192 times the unit round-off."""


class Lines(NamedTuple):
    """lower_slope·z + lower_offset ≤ f(z) ≤ upper_slope·z + upper_offset."""

    lower_slope: Tensor
    lower_offset: Tensor | None
    """None stands for zero, and saves a pass over the coefficients."""
    upper_slope: Tensor
    upper_offset: Tensor

    def taken(self, coefficients: Tensor, z: Tensor) -> Tensor:
        """The value at z of the line that a lower bound takes for each coefficient."""
        below = (
            self.lower_slope * z if self.lower_offset is None else self.lower_slope * z + self.lower_offset
        )
        above = torch.addcmul(self.upper_offset, self.upper_slope, z)
        return above.lerp_(below, coefficients.sign().add_(1).clamp_(max=1))


class Relaxation(ABC):
    """A family of enclosing lines. Every α in [0, 1] picks a sound member."""

    start: Tensor
    """The α of plain CROWN."""

    @abstractmethod
    def lines(self, alpha: Tensor) -> Lines: ...

    @abstractmethod
    def ascent(self, coefficient: Tensor, z: Tensor) -> Tensor:
        """The slope in α of coefficient × the latest lines at z."""


class Activation(ABC):
    @abstractmethod
    def __call__(self, z: Tensor) -> Tensor: ...

    @abstractmethod
    def derivative(self, z: Tensor) -> Tensor: ...

    @abstractmethod
    def relax(self, lower: Tensor, upper: Tensor) -> Relaxation: ...

    @abstractmethod
    def bends(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Where the function is not linear on the interval. NaN bounds count as bending."""

    @abstractmethod
    def cut(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Where to split the interval."""

    @abstractmethod
    def gauges(self, lower: Tensor, upper: Tensor) -> list[Tensor]:
        """The points at which to measure how loose a line is."""

    @abstractmethod
    def band(self, lower: Tensor, upper: Tensor) -> Lines:
        """Two parallel lines: the zonotope rule (DeepZ, Singh 2018)."""

    def lines(self, lower: Tensor, upper: Tensor) -> Lines:
        """The lines of plain CROWN (Zhang 2018)."""
        relaxation = self.relax(lower, upper)
        return relaxation.lines(relaxation.start)


class Relu(Activation):
    def __call__(self, z: Tensor) -> Tensor:
        return z.relu()

    def derivative(self, z: Tensor) -> Tensor:
        return z.relu().sign()

    def relax(self, lower: Tensor, upper: Tensor) -> Triangle:
        return Triangle(lower, upper)

    def bends(self, lower: Tensor, upper: Tensor) -> Tensor:
        return ~((lower >= 0) | (upper <= 0))

    def cut(self, lower: Tensor, upper: Tensor) -> Tensor:
        return torch.zeros_like(lower)

    def gauges(self, lower: Tensor, upper: Tensor) -> list[Tensor]:
        return [self.cut(lower, upper)]

    def band(self, lower: Tensor, upper: Tensor) -> Lines:
        triangle = Triangle(lower, upper)
        return Lines(triangle.chord, None, triangle.chord, triangle.height)


class Triangle(Relaxation):
    """α·z ≤ ReLU(z) ≤ the chord."""

    def __init__(self, lower: Tensor, upper: Tensor) -> None:
        below, above = -lower.clamp(max=0), upper.relu()
        self._steepest = above.sign()
        self._flattest = self._steepest * (1 - below.sign())
        self.chord = above / (above + below + (1 - self._steepest))
        self.height = self.chord * below

    @property
    def start(self) -> Tensor:  # type: ignore[override]
        return (self.chord > 0.5).to(self.chord.dtype)

    def lines(self, alpha: Tensor) -> Lines:
        return Lines(alpha.clamp(self._flattest, self._steepest), None, self.chord, self.height)

    def ascent(self, coefficient: Tensor, z: Tensor) -> Tensor:
        return coefficient.relu().mul_(z)


class Curve(Activation):
    """A smooth function with at most one convex and one concave part."""

    @abstractmethod
    def touching(self, slope: Tensor) -> tuple[Tensor, Tensor]:
        """Where the convex part, and where the concave part, has this slope."""

    def relax(self, lower: Tensor, upper: Tensor) -> Tangents:
        return Tangents(self, lower, upper)

    def bends(self, lower: Tensor, upper: Tensor) -> Tensor:
        return torch.ones_like(lower, dtype=torch.bool)

    def cut(self, lower: Tensor, upper: Tensor) -> Tensor:
        return (lower + upper) / 2

    def gauges(self, lower: Tensor, upper: Tensor) -> list[Tensor]:
        return [lower.lerp(upper, share) for share in (0.1, 0.5, 0.9)]

    def band(self, lower: Tensor, upper: Tensor) -> Lines:
        slope = self.derivative(lower).minimum(self.derivative(upper))
        below, above = (self.support(slope, lower, upper, side)[0] for side in (0, 1))
        return Lines(slope, below, slope, above)

    def support(self, slope: Tensor, lower: Tensor, upper: Tensor, side: int) -> tuple[Tensor, Tensor]:
        """The offset that puts a line of any slope just below (side 0) or above the curve, and the contact."""
        sign = 1 - 2 * side
        contact = self.touching(slope.detach())[side].clamp(lower, upper)
        least = sign * (self(contact) - slope * contact)
        for end in (lower, upper):
            value = sign * (self(end) - slope * end)
            contact, least = torch.where(value < least, end, contact), least.minimum(value)
        return sign * (least - ROUNDING * (least.abs() + (slope * contact).abs())), contact


class Tangents(Relaxation):
    """On each side, α moves the slope between those of the two ends of the curve's hull."""

    def __init__(self, curve: Curve, lower: Tensor, upper: Tensor) -> None:
        self._curve, self._ends = curve, (lower, upper)
        self._slopes = [self._hull_slopes(side, lower.detach(), upper.detach()) for side in (0, 1)]
        self.start = torch.full_like(lower, 0.5)

    def lines(self, alpha: Tensor) -> Lines:
        first, second = (2 * alpha).clamp(max=1), (2 * alpha - 1).clamp(min=0)
        below, above = (near + first * (mid - near) + second * (far - mid) for near, mid, far in self._slopes)
        lower_offset, self._lower_contact = self._curve.support(below, *self._ends, 0)
        upper_offset, self._upper_contact = self._curve.support(above, *self._ends, 1)
        return Lines(below, lower_offset, above, upper_offset)

    def ascent(self, coefficient: Tensor, z: Tensor) -> Tensor:
        below, above = (far - near for near, _, far in self._slopes)
        return coefficient * torch.where(
            coefficient > 0, below * (z - self._lower_contact), above * (z - self._upper_contact)
        )

    def _hull_slopes(self, side: int, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The hull's slope at the end where it may follow the curve, at the middle, and at the other end."""
        curve = self._curve
        near, anchor = (lower, upper) if side == 0 else (upper, lower)
        contact, steepest = near, torch.zeros_like(near)
        for _ in range(4):  # Dinkelbach's iteration for the steepest chord that ends at the anchor
            run = anchor - contact
            chord = torch.where(
                run.abs() > 1e-4, (curve(anchor) - curve(contact)) / run, curve.derivative(anchor)
            )
            steepest = steepest.maximum(chord)
            contact = curve.touching(steepest)[side].clamp(lower, upper)
        on_curve = (near, (lower + upper) / 2)
        first, middle = (
            torch.where((contact - z) * (1 - 2 * side) > 0, curve.derivative(z), steepest) for z in on_curve
        )
        return first, middle, steepest


class Sigmoid(Curve):
    def __call__(self, z: Tensor) -> Tensor:
        return z.sigmoid()

    def derivative(self, z: Tensor) -> Tensor:
        return z.sigmoid() * (-z).sigmoid()

    def touching(self, slope: Tensor) -> tuple[Tensor, Tensor]:
        slope = slope.clamp(0, 0.25)
        point = (2 * slope / (1 + (1 - 4 * slope).sqrt())).logit()
        return point, -point


class Exp(Curve):
    def __call__(self, z: Tensor) -> Tensor:
        return z.exp()

    derivative = __call__

    def touching(self, slope: Tensor) -> tuple[Tensor, Tensor]:
        return slope.log(), torch.full_like(slope, torch.inf)


class Log(Curve):
    """Bounds that reach zero give NaN, and so no proof."""

    def __call__(self, z: Tensor) -> Tensor:
        return z.log()

    def derivative(self, z: Tensor) -> Tensor:
        return z.reciprocal()

    def touching(self, slope: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(slope), slope.reciprocal()


RELU, SIGMOID, EXP, LOG = Relu(), Sigmoid(), Exp(), Log()
