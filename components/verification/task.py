"""What every method is asked, and the only ways in which it can answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from proofmark.components.verification.bounds.intervals import Bounds
from proofmark.components.verification.bounds.reduction import reduce_network
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.graph.network import Network

Verdict = Literal["unsat", "sat", "timeout", "unknown"]
_REPLAYS = 4
"""How many of the best proposals of a batch are replayed."""


class Falsified(Exception):
    """A proposal violates the property in the user's own model. It ends whichever search made it."""

    def __init__(self, witness: Any) -> None:
        self.witness = witness


class Outcome(NamedTuple):
    verdict: Verdict
    witness: Any = None


@dataclass
class Task:
    """Show that no input of the region makes all margins of any one case zero or less."""

    network: Network
    """Its outputs are the margins."""
    region: Region
    cases: Tensor
    """(cases, margins): which margins belong to each case that is still open."""
    confirm: Callable[[Tensor], Any]
    """Replays a batch of proposals on the user's own model. Gives a witness, or None."""
    deadline: Deadline
    cushion: float = 0.0
    """The most by which a margin was lowered to cover the float32 rounding of the user's model."""
    log: list[str] = field(default_factory=list)
    probed: bool = False
    attacked: bool = False
    """Whether a quick attack has already failed."""
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    began: float = field(default_factory=perf_counter)

    @property
    def proven(self) -> bool:
        return len(self.cases) == 0

    def note(self, message: str) -> None:
        self.log.append(f"{perf_counter() - self.began:.3f} s: {message}")

    def refute(self, lower: Tensor, by: str) -> bool:
        """Close each case that has a margin whose lower bound is positive. NaN closes nothing."""
        before = len(self.cases)
        self.cases = self.cases[~(self.cases & is_proof(lower)).any(1)]
        self.note(f"{by} closed {before - len(self.cases)} of {before} cases")
        return self.proven

    def reduced(self, bounds: Bounds) -> tuple[Task, Bounds]:
        """The open cases on the smallest network that these bounds allow, and its bounds."""
        rows = self.cases.any(0)
        smaller = reduce_network(self.network, self.region, bounds, rows, self.deadline)
        if smaller is None:
            return self, bounds
        centre, inputs, confirm = self.region.centre, smaller.inputs, self.confirm
        return replace(
            self,
            network=smaller.network,
            region=smaller.region,
            cases=self.cases[:, rows],
            confirm=lambda points: confirm(
                centre.repeat(len(points), 1).index_copy(1, inputs, points.double())
            ),
        ), smaller.bounds

    def worst(self, margins: Tensor) -> Tensor:
        """(points, cases): each case's largest margin. Zero or less is a violation."""
        case, row = self.cases.nonzero().T
        start = margins.new_full((len(margins), len(self.cases)), -torch.inf)
        return start.scatter_reduce(1, case.expand(len(margins), -1), margins[:, row], "amax")

    def offer(self, points: Tensor, scores: Tensor | None = None) -> None:
        """Replay the points that seem to violate the property, and raise `Falsified` if one does."""
        if scores is None:
            scores = self.worst(self.network.single(points.float())).amin(1)
        if (count := int((scores <= 0).sum())) > 0:
            best = scores.nan_to_num(torch.inf).topk(min(count, _REPLAYS), largest=False).indices
            if (witness := self.confirm(points[best])) is not None:
                raise Falsified(witness)


def is_proof(lower: Tensor) -> Tensor:
    """Positive and finite: an overflow proves as little as NaN."""
    return (lower > 0) & (lower < torch.inf)
