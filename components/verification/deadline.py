"""The time limit, which long computations check as they go."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from time import perf_counter


class OutOfTime(Exception):
    """The time limit has passed."""


@dataclass(frozen=True)
class Deadline:
    end: float = inf

    @classmethod
    def after(cls, seconds: float) -> Deadline:
        return cls(perf_counter() + seconds)

    @property
    def left(self) -> float:
        return max(self.end - perf_counter(), 0.0)

    @property
    def passed(self) -> bool:
        return perf_counter() >= self.end

    def check(self) -> None:
        if self.passed:
            raise OutOfTime

    def within(self, seconds: float) -> Deadline:
        return Deadline(min(self.end, perf_counter() + seconds))

    def share(self, fraction: float) -> Deadline:
        return self.within(fraction * self.left)


NEVER = Deadline()
