"""Branch and bound over neurons (Bunel 2020), with each split enforced by a β multiplier."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from proofmark.components.verification.bounds.ascent import Branches, Dual, Tuned
from proofmark.components.verification.bounds.branching import costs_and_cuts, halves, splittable
from proofmark.components.verification.bounds.crown import crown_bounds
from proofmark.components.verification.bounds.tightening import tighten
from proofmark.components.verification.cores import lanes, shared_out, side_by_side
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.solvers.attack import attack
from proofmark.components.verification.solvers.programs import Program
from proofmark.components.verification.task import Task, is_proof


class Root:
    """The unsplit task, on ever tighter bounds and an ever smaller network."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.bounds = crown_bounds(task.network, task.region, task.deadline)
        task.refute(self.bounds.lower[-1], "crown")
        self.open: list[Tuned] = []

    @property
    def gap(self) -> float:
        return -sum(float(tuned.estimate.sum()) for tuned in self.open)

    def reduce(self) -> None:
        self.task, self.bounds = self.task.reduced(self.bounds)

    def tighten(self, splits: int, focused: bool = False, time_share: float = 0.7) -> float:
        """Gives the share of the neurons that no longer bend."""
        network, bounds = self.task.network, self.bounds
        tighten(
            network,
            self.task.region,
            bounds,
            splits,
            self.task.deadline.share(time_share),
            self._costliest() if focused else None,
        )
        left = sum(
            int(kind.bends(bounds.lower[at], bounds.upper[at]).sum())
            for at, kind in network.activations.items()
        )
        self.task.note(f"inner bounds with {splits} splits each leave {left} neurons that bend")
        return 1 - left / max(network.neurons, 1)

    def _costliest(self) -> dict[int, Tensor]:
        """The sixth of the neurons whose relaxations cost the open cases most."""
        dual = self.dual()
        costs = torch.cat(
            [costs_and_cuts(dual, tuned)[0] * tuned.estimate.abs()[:, None] for tuned in self.open]
        ).sum(0)
        chosen = torch.zeros_like(costs, dtype=torch.bool).index_fill(
            0, costs.topk(len(costs) // 6).indices, True
        )
        return {at: chosen[span] for at, span in dual.spans.items()}

    def dual(self) -> Dual:
        return Dual(self.task.network, self.task.region, self.bounds, self.task.network.last)

    def tune(self, steps: int) -> bool:
        """Close the cases that α-CROWN refutes. Gives whether that was all."""
        task, dual, self.open, still = self.task, self.dual(), [], []
        for cases in task.cases.split(dual.batch):
            task.deadline.check()
            tuned = dual.tune(
                dual.roots(cases / cases.sum(1, keepdim=True), cases), steps, 0.5, task.deadline
            )
            still.append(~is_proof(dual.confirm(tuned.branches)))
            if still[-1].any():
                self.open.append(tuned.only(still[-1]))
                task.offer(dual.minimisers(self.open[-1].branches))
        before, task.cases = len(task.cases), task.cases[torch.cat(still)]
        task.note(
            f"alpha_crown closed {before - len(task.cases)} of {before} cases; the rest lack {self.gap:.3g}"
        )
        return task.proven


def prove_unsplit(task: Task) -> bool:
    """α-CROWN: first for the margins alone, then for the inner neurons too."""
    root = Root(task)
    if root.task.proven:
        return True
    root.reduce()
    if root.tune(20):
        return True
    root.tighten(0)
    return root.tune(100)


class NeuronSearch:
    """Takes turns between splitting for the margins, attacking, and tightening the inner bounds."""

    def __init__(self, task: Task) -> None:
        self._task, self._started = task, False
        self._splits, self._focused, self._effort = 0, False, 1

    def run(self, deadline: Deadline) -> bool | None:
        """Whether the task is proven, or None if the search can be run on."""
        if not self._started and self._start():
            return True
        while True:
            splitter = self._splitter
            finished = splitter.advance(deadline.within(self._turn.left))
            self._task.note(
                f"beta_crown has bounded {splitter.branches} branches, and {splitter.waiting} wait"
            )
            if finished:
                return splitter.exhaustive
            if deadline.passed:
                return None
            if self._tighten():
                return True

    def _start(self) -> bool:
        began, self._root, self._started = perf_counter(), Root(self._task), True
        if self._task.proven:
            return True
        attack(self._task, self._effort)
        self._root.reduce()
        if self._root.tune(20):
            return True
        self._splitter, self._turn = NeuronSplitter(self._root), Deadline.after((perf_counter() - began) / 3)
        return False

    def _tighten(self) -> bool:
        """The next, dearer round of inner bounds. Gives whether that was enough."""
        root, splits, focused = self._root, self._splits, self._focused
        if splits and not focused:
            self._effort += 1
            attack(root.task, self._effort)
        began, before = perf_counter(), root.gap
        if shrunk := root.tighten(splits, focused) > 0.1:
            root.reduce()
        if root.tune(40):
            return True
        gain = 1 - root.gap / before if before > 0 else 0.0
        if shrunk or splits == 0 or gain > 0.5:
            self._splitter = NeuronSplitter(root)
        else:
            self._splitter.narrow()
        # Where tightening gains little, the next try is on a few neurons, and the one after it is put off.
        self._splits, self._focused = (splits, False) if focused else (max(3, 4 * splits), gain < 0.5)
        patience = 8.0 if focused else 0.5 if gain > 0.6 else 1.5
        self._turn = Deadline.after((perf_counter() - began + 0.01) * patience)
        return False


class NeuronSplitter:
    """Depth first and in batches, so that memory is bounded by the depth."""

    def __init__(self, root: Root) -> None:
        self.task, self.branches = root.task, 0
        self.exhaustive = True
        """False once a branch could be neither proven nor falsified."""
        self._dual, self._waiting = root.dual(), [tuned.branches for tuned in root.open]

    @property
    def waiting(self) -> int:
        return sum(map(len, self._waiting))

    def advance(self, deadline: Deadline) -> bool:
        """Work until the deadline. Gives whether no branch is left."""
        while self._waiting and not deadline.passed:
            size = shared_out(self.waiting, self._dual.batch)
            batches = [self._take(size) for _ in range(min(lanes(), -(-self.waiting // size)))]
            for points, leaves, children in side_by_side(self._branch, batches[::-1]):
                if points is not None:
                    self.task.offer(points)
                if len(leaves):
                    self._settle(leaves)
                self._waiting += children
        return not self._waiting

    def narrow(self) -> None:
        """Take over the root's tighter bounds, and drop the branches that they leave empty."""
        lower, upper = self._dual.ends()
        parts = [
            replace(rows, lower=rows.lower.fmax(lower), upper=rows.upper.fmin(upper))
            for rows in self._waiting
        ]
        self._waiting = [kept for rows in parts if len(kept := rows[~(rows.lower > rows.upper).any(1)])]

    def _take(self, room: int) -> Branches:
        parts = []
        while self._waiting and room > 0:
            rows = self._waiting.pop()
            if len(rows) > room:
                self._waiting.append(rows[:-room])
            parts.append(rows[-room:])
            room, self.branches = room - len(parts[-1]), self.branches + len(parts[-1])
        return Branches.joined(parts)

    def _open_after(self, rows: Branches, steps: int, rate: float) -> Tuned:
        tuned = self._dual.tune(rows, steps, rate, self.task.deadline)
        hopeful = (tuned.estimate > 0).nonzero()[:, 0]
        still = torch.ones_like(tuned.estimate, dtype=torch.bool)
        if len(hopeful):
            still[hopeful] = ~is_proof(self._dual.confirm(tuned.branches[hopeful]))
        return tuned.only(still)

    def _branch(self, rows: Branches) -> tuple[Tensor | None, Branches, list[Branches]]:
        """From the rows that stay open: guesses at a counterexample, those that cannot be split, and halves."""
        # A branch starts from its parent's parameters, so a few steps do; a deep one has more to balance.
        tuned = self._open_after(rows, 3 + rows.beta.shape[1] // 6, 0.4)
        if len(tuned.branches) == 0:
            return None, tuned.branches, []
        tuned = tuned.only(tuned.estimate.argsort(descending=True))
        divisible = splittable(self._dual, tuned.branches).any(1)
        children = [halves(self._dual, tuned.only(divisible), trials=4)] if divisible.any() else []
        return self._dual.minimisers(tuned.branches[-8:]), tuned.branches[~divisible], children

    def _settle(self, leaves: Branches) -> None:
        """With every ReLU split, a branch is a linear program."""
        network = self.task.network
        if self.task.region.ball is not None or not network.piecewise_linear or network.convolutional:
            self.exhaustive &= len(self._open_after(leaves, 200, 0.3).branches) == 0
            return
        for members, lower, upper in zip(leaves.members, leaves.lower, leaves.upper, strict=True):
            self._program.fix(np.sign(((lower >= 0).int() - (upper <= 0).int()).numpy(force=True)))
            self.exhaustive &= self._program.refutes(self.task, members)

    @cached_property
    def _program(self) -> Program:
        return Program(self._dual.network, self._dual.bounds)
