"""The rounds of `strong`. Each is only for what the last left near to breaking.

Nearness is measured by progress: the share of a clean margin that a search has removed. 1 breaks the sample.
"""

from typing import NamedTuple

from torch import Tensor


class Round(NamedTuple):
    needed: float
    """The progress that it takes to enter."""
    steps: int
    stride: float | None = None
    """The first step, in budgets, from the best point so far. Without it, APGD starts afresh at random."""
    starts: int = 1

    def admits(self, progress: Tensor, effort: float) -> Tensor:
        return ~(progress.clamp(min=0) < 1 - effort * (1 - self.needed))


OPENING = Round(0.0, 10, 2.0)
WEARING, POLISH = Round(0.0, 20, 2.0), Round(0.0, 20, 0.5)
DUELS = (
    Round(0.0, 4, 2.0),
    Round(0.6, 12, 1.5),
    Round(0.82, 20, 0.5),
    Round(0.92, 50),
    Round(0.96, 30, 0.25),
)
L1_DUELS = (
    Round(0.0, 4, 2.0),
    Round(0.45, 12, 2.0),
    Round(0.62, 60),
    Round(0.72, 70, starts=2),
    Round(0.88, 80, starts=4),
    Round(0.96, 30, 0.5),
)
"""Which few values to move is a rugged choice, so in L1 a short climb says less, and restarts pay."""
QUERIES = (Round(0.0, 40), Round(0.25, 160), Round(0.42, 600), Round(0.65, 1700), Round(0.8, 2500))
RAYS = (Round(0.0, 200), Round(0.05, 800), Round(0.2, 1500), Round(0.5, 2500))
"""A decision tells less than a score, so a slower start is forgiven."""
