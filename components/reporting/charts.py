"""Charts as plain data, and their geometry. The macros in `templates/parts.html` draw them as SVG.

Every position is a percentage of the plot, so that a chart fits any width and its text keeps its size.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, floor, isfinite, log10
from typing import Literal, NamedTuple

import numpy as np

from proofmark.components.settings import format_level

Point = tuple[float, float]
Interval = tuple[float, float]
COLOURS = 8
_LEAST_TICK_GAP = 12
_MOST_STRETCHES = 200


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[tuple[float, str], ...]

    @classmethod
    def covering(cls, values: Iterable[float], share: bool = False, whole: bool = False) -> "Axis":
        """With round ends and round ticks."""
        if share:
            return cls(0, 1, tuple((step / 4, f"{25 * step}%") for step in range(5)))
        finite = [value for value in values if abs(value) < 1e300] or [0.0]
        low, high = min(finite), max(finite)
        if high - low <= max(1e-9 * abs(high), 1e-300):
            high = low + max(abs(low), 1)
        unit = 10.0 ** floor(log10((high - low) / 5))
        step = max(next(unit * n for n in (1, 2, 5, 10, 20) if 5.001 * unit * n >= high - low), whole)
        first, last = floor(low / step + 1e-9), ceil(high / step - 1e-9)
        return cls(
            first * step, last * step, tuple((n * step, f"{n * step:.6g}") for n in range(first, last + 1))
        )

    @classmethod
    def of_levels(cls, levels: Iterable[float]) -> "Axis":
        """From 0, with a tick at each level that has room for one."""
        descending = sorted({0.0, *levels}, reverse=True)
        high, kept = descending[0] or 1, list[float]()
        for level in descending[:-1]:
            if 100 * min(level, kept[-1] - level if kept else level) / high >= _LEAST_TICK_GAP:
                kept.append(level)
        return cls(0, high, tuple((level, _tick(level)) for level in (0.0, *reversed(kept))))

    def at(self, value: float) -> float:
        return round(min(max(100 * (value - self.low) / (self.high - self.low), 0), 100), 2)


def _tick(level: float) -> str:
    return format_level(level) if len(format_level(level)) <= 7 else f"{level:.3g}"


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[Point]
    style: Literal["measured", "curve", "dashed", "points"] = "measured"
    """`measured` has a dot at each point, and `points` has nothing else."""
    colour: str = ""
    """A class of the style sheet. The next of the palette unless given."""
    band: Sequence[Interval] = ()
    tips: Sequence[str] = ()
    """What each dot says when pointed at."""

    @classmethod
    def through(cls, name: str, values: np.ndarray, colour: str = "", first: int = 0) -> "Line":
        """A value for each step. Of a long series it keeps each stretch's extremes, so that no spike is lost."""
        stretches = np.array_split(np.arange(len(values)), min(len(values), _MOST_STRETCHES))
        steps = sorted(
            {int(each[pick(values[each])]) for each in stretches for pick in (np.argmin, np.argmax)}
        )
        points = [(first + step, float(values[step])) for step in steps]
        return cls(name, points, "curve" if len(points) > 1 else "points", colour)


class Drawn(NamedTuple):
    name: str
    style: str
    colour: str
    path: str
    band: str
    dots: list[tuple[float, float, str]]


@dataclass(frozen=True)
class Chart:
    title: str
    across: str
    up: str
    lines: Sequence[Line]
    share: bool = False
    """Whether it runs upwards from 0 to 100%."""
    ticks: Literal["round", "whole", "levels", "share", "percent"] = "round"
    """`share` runs across from 0 to 100%, and `percent` only as far as the points do."""
    reach: tuple[float, ...] = ()
    """Values that the upward axis must cover too."""
    breadth: tuple[float, ...] = ()
    """The same for the axis across."""
    gap: tuple[Line, Line] | None = None
    """Two of its lines, between which nothing is known."""
    note: str = ""
    mark: tuple[float, str] | None = None
    """A place on the way across, and its meaning."""

    @cached_property
    def x(self) -> Axis:
        values = [x for line in self.lines for x, _ in line.points if isfinite(x)]
        if self.ticks == "levels":
            return Axis.of_levels(values)
        axis = Axis.covering([*values, *self.breadth], self.ticks == "share", self.ticks == "whole")
        if self.ticks == "percent":
            return replace(
                axis, ticks=tuple((tick, f"{100 * tick:.4g}%") for tick, _ in axis.ticks if tick < 1 + 1e-9)
            )
        if self.ticks == "whole" and len(set(values)) > 1:  # Steps and epochs end where the data does.
            low, high = min(values), max(values)
            return Axis(low, high, tuple(tick for tick in axis.ticks if low <= tick[0] <= high))
        return axis

    @cached_property
    def y(self) -> Axis:
        values = [y for line in self.lines for _, y in line.points]
        ends = [end for line in self.lines for interval in line.band for end in interval]
        return Axis.covering([*values, *ends, *self.reach], self.share)

    @property
    def left_out(self) -> int:
        """How many points are infinite or undefined."""
        return sum(len(line.points) - len(_finite(line)) for line in self.lines)

    def drawn(self) -> Iterator[Drawn]:
        for number, line in enumerate(self.lines):
            kept = _finite(line)
            points = [line.points[n] for n in kept]
            bands = [(line.points[n][0], line.band[n]) for n in kept if line.band]
            bands = [(x, ends) for x, ends in bands if not np.isnan(ends).any()]
            outline = [(x, ends[0]) for x, ends in bands] + [(x, ends[1]) for x, ends in reversed(bands)]
            dotted = kept if line.style in ("measured", "points") else []
            yield Drawn(
                line.name,
                line.style,
                line.colour or f"c{number % COLOURS}",
                "" if line.style == "points" else self._path(points),
                self._path(outline),
                [(*self._at(line.points[n]), line.tips[n] if line.tips else "") for n in dotted],
            )

    @property
    def gap_path(self) -> str:
        """Only as far as both lines reach."""
        sides = [np.array([line.points[n] for n in _finite(line)]) for line in self.gap or ()]
        if not sides or not all(map(len, sides)):
            return ""
        xs = np.union1d(sides[0][:, 0], sides[1][:, 0])
        xs = xs[(xs >= max(side[0, 0] for side in sides)) & (xs <= min(side[-1, 0] for side in sides))]
        first, second = (list(zip(xs, np.interp(xs, *side.T), strict=True)) for side in sides)
        return self._path([*first, *reversed(second)])

    def _at(self, point: Point) -> Point:
        return self.x.at(point[0]), round(100 - self.y.at(point[1]), 2)

    def _path(self, points: Iterable[Point]) -> str:
        return " ".join("{:g},{:g}".format(*self._at(point)) for point in points)


def _finite(line: Line) -> list[int]:
    return [n for n, point in enumerate(line.points) if all(map(isfinite, point))]


class Bar(NamedTuple):
    label: str
    value: float
    text: str
    """The value in words."""
    ci: Interval | None = None
    detail: str = ""
    """A smaller line under the label."""
    aside: str = ""
    """A smaller line under the value."""
    colour: str = "c0"


@dataclass(frozen=True)
class Bars:
    """A row for each value, with its interval."""

    title: str
    rows: Sequence[Bar]
    share: bool = False
    mark: float | None = None
    """A value to compare with, drawn as a line through all rows."""
    ranges: bool = False
    """Draw only each row's interval, and no bar from 0."""
    note: str = ""

    @cached_property
    def x(self) -> Axis:
        ends = [end for row in self.rows for end in (row.value, *(row.ci or ()))]
        return Axis.covering([*ends, *(() if self.ranges else (0,)), self.mark or ends[0]], self.share)

    def span(self, first: float, second: float) -> Interval | None:
        """Where a stretch starts, and its width. An infinite one runs to the edge."""
        if np.isnan([first, second]).any():
            return None
        start, end = sorted(map(self.x.at, (first, second)))
        return start, round(end - start, 2)
