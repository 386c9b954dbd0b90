"""Branch and bound over the inputs."""

from __future__ import annotations

import torch
from torch import Tensor

from proofmark.components.verification.bounds.crown import Linear, crown_bounds, enclosing, substitute
from proofmark.components.verification.bounds.region import Region, dot
from proofmark.components.verification.bounds.zonotopes import zonotope_bounds
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.graph.activations import ROUNDING
from proofmark.components.verification.solvers.attack import attack
from proofmark.components.verification.solvers.circuit import CompiledSplitter
from proofmark.components.verification.task import Task, is_proof

_ENTRIES = 2**21
_FIRST_TURN = 0.03
"""Seconds of splitting before the first attack."""


class InputSearch:
    """Splits and attacks in turns of growing length."""

    def __init__(self, task: Task) -> None:
        self._task, self._turn = task, 0
        self._splitter: CompiledSplitter | BatchSplitter | None = None

    def run(self, deadline: Deadline) -> bool | None:
        """Whether the task is proven, or None if the search can be run on."""
        if self._splitter is None:
            if self._simplify():
                return True
            self._splitter = (
                CompiledSplitter(self._task) if _compiles(self._task) else BatchSplitter(self._task)
            )
        try:
            while not self._splitter.advance(deadline.within(_FIRST_TURN * 3**self._turn)):
                if deadline.passed:
                    return None
                pause = deadline.within(_FIRST_TURN * 3**self._turn / 5)
                while not pause.passed:
                    attack(self._task, effort=min(self._turn, 3))
                self._turn += 1
        finally:
            self._task.note(f"input_split bounded {self._splitter.boxes} boxes")
        if isinstance(self._splitter, CompiledSplitter) and self._splitter.blurred:
            self._task.note("the network is too deep for the compiled kernel, so torch starts again")
            self._splitter = BatchSplitter(self._task)
            return self.run(deadline)
        return self._splitter.exhaustive

    def _simplify(self) -> bool:
        task = self._task
        if task.network.convolutional or len(task.region.free) < task.network.inputs // 2:
            bounds = zonotope_bounds(task.network, task.region, task.deadline.share(0.5))
            if task.refute(bounds.lower[-1], "zonotope"):
                return True
            self._task = task.reduced(bounds)[0]
        return False


def _compiles(task: Task) -> bool:
    network = task.network
    # The kernel cannot look at the clock within one box, and holds a row over the inputs for each neuron.
    fits = network.inputs * network.weights < 2**28 and network.inputs * network.size < 2**24
    return fits and not network.convolutional and network.piecewise_linear and task.region.ball is None


class BatchSplitter:
    """Input splitting in torch, for any network and region."""

    def __init__(self, task: Task) -> None:
        self.task, self.boxes = task, 0
        self.exhaustive = True
        """False once a box could be neither proven nor falsified."""
        self._waiting = [(task.region.lower, task.region.upper)]
        pairs = int(task.cases.sum())
        self._batch = max(
            1, _ENTRIES // max(task.network.width**2, task.cases.numel(), pairs * task.network.inputs)
        )

    def advance(self, deadline: Deadline) -> bool:
        """Work until the deadline. Gives whether no box is left."""
        while self._waiting and not deadline.passed:
            lower, upper = self._waiting.pop()
            if len(lower) > self._batch:
                self._waiting.append((lower[self._batch :], upper[self._batch :]))
            halves = self._split(
                Region(lower[: self._batch, None], upper[: self._batch, None], self.task.region.ball)
            )
            if len(halves[0]):
                self._waiting.append(halves)
        return not self._waiting

    def _split(self, boxes: Region) -> tuple[Tensor, Tensor]:
        """The halves of what is left of each box."""
        task, network = self.task, self.task.network
        self.boxes += len(boxes.lower)
        bounds = crown_bounds(network, boxes, task.deadline)
        rows = torch.eye(network.outputs).to(boxes.lower).expand(len(boxes.lower), -1, -1)
        line = substitute(network, network.last, rows, enclosing(network, bounds), bounds.slack)
        is_open = ~(task.cases & is_proof(bounds.lower[-1])).any(-1)
        lower, upper = _clipped(boxes, line, task.cases, is_open)
        alive = (lower <= upper).all(1) & _meets_ball(task.region, lower, upper)
        involved = (is_open[..., None] & task.cases).any(1)
        points = task.region.project(
            torch.cat([boxes.minimiser(line.coefficients)[involved], boxes.centre[:, 0]])
        )
        scores = task.worst(network(points)).amin(1)
        task.offer(points, scores)
        # A box whose margins are known to within the cushion is a near tie, which splitting cannot settle.
        spread = ((bounds.upper[-1] - bounds.lower[-1])[:, 0] * involved).amax(1)
        pull = (line.coefficients.abs() * involved[..., None]).sum(1).nan_to_num(0.0, 0.0)
        axis = ((pull + 0.1 * pull.mean(1, keepdim=True) + 1e-300) * (upper - lower)).argmax(1, keepdim=True)
        middle = ((lower + upper) / 2).gather(1, axis)
        divisible = (lower.gather(1, axis) < middle) & (middle < upper.gather(1, axis))
        stuck = alive & ((spread <= task.cushion / 4) | ~divisible[:, 0])
        self.exhaustive &= not stuck.any()
        keep = alive & ~stuck
        lowers, uppers = (lower, lower.scatter(1, axis, middle)), (upper.scatter(1, axis, middle), upper)
        return torch.stack(lowers, 1)[keep].flatten(0, 1), torch.stack(uppers, 1)[keep].flatten(0, 1)


def _clipped(boxes: Region, line: Linear, cases: Tensor, is_open: Tensor) -> tuple[Tensor, Tensor]:
    """The hull of the parts of each box where an open case's linear bounds can all be zero or less."""
    a = line.coefficients
    room = dot(a.abs(), boxes.radius) - dot(a, boxes.centre) - line.constant
    reach = (room[..., None] / a.abs()).nan_to_num(torch.inf, torch.inf, torch.inf)
    reach = reach + ROUNDING * (reach.abs() + boxes.centre.abs() + boxes.radius)
    lower = torch.where(a < 0, boxes.lower.maximum(boxes.upper - reach), boxes.lower)
    upper = torch.where(a > 0, boxes.upper.minimum(boxes.lower + reach), boxes.upper)
    case, row = cases.nonzero().T
    lower, upper = (
        whole.expand(-1, len(cases), -1).scatter_reduce(1, case[:, None].expand_as(end), end, tightest)
        for whole, end, tightest in (
            (boxes.lower, lower[:, row], "amax"),
            (boxes.upper, upper[:, row], "amin"),
        )
    )
    gone = (~is_open | (lower > upper).any(-1))[..., None]
    return lower.masked_fill(gone, torch.inf).amin(1), upper.masked_fill(gone, -torch.inf).amax(1)


def _meets_ball(region: Region, lower: Tensor, upper: Tensor) -> Tensor | bool:
    return region.ball is None or ~(region.excess(region.ball.centre.clamp(lower, upper))[:, 0] > 1 + 1e-9)
