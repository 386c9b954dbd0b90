"""Lays a task out for the compiled kernel, and keeps the boxes that wait between its calls."""

from __future__ import annotations

import heapq
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from proofmark.components.cores import cores
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.graph.network import Layer, Network
from proofmark.components.verification.graph.operators import Diagonal
from proofmark.components.verification.solvers import kernel
from proofmark.components.verification.solvers.forms import Circuit, Forms, Scratch, compiled
from proofmark.components.verification.task import Task

_DEPTH = 48
_POOL = 2**23
_SLICE = 0.01
"""Seconds that one call of the kernel should take."""
_WORST_FIRST = 20_000
"""Beyond this many waiting boxes the newest go first, which bounds memory."""


@compiled
def _depth_first(starts: np.ndarray, sources: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """The neurons that the roots need, each soon after its sources, so that a subtree's gaps lie together."""
    position, seen = starts[:-1].copy(), np.zeros(len(starts) - 1, np.bool_)
    order, path, done = np.empty(len(seen), np.int64), np.empty(len(seen), np.int64), 0
    for root in roots:
        path[0], top = root, -1 if seen[root] else 0
        while top >= 0:
            i = path[top]
            seen[i] = True
            if position[i] == starts[i + 1]:
                order[done], done, top = i, done + 1, top - 1
                continue
            position[i] += 1
            if not seen[sources[position[i] - 1]]:
                path[top + 1], top = sources[position[i] - 1], top + 1
    return order[:done]


def lay_out(network: Network, cases: Tensor) -> Circuit:
    matrix, layers = network.matrix(), network.layers
    case, row = cases.numpy(force=True).nonzero()
    margins = matrix.shape[0] - network.outputs + row
    roots = np.append(np.arange(network.inputs), margins)
    order = _depth_first(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), roots)
    number = np.zeros(matrix.shape[0], np.uint32)
    number[order] = np.arange(len(order))
    matrix = matrix[order]
    errors = [torch.zeros_like(layer.bias) if layer.error is None else layer.error for layer in layers]
    return Circuit(
        matrix.indptr.astype(np.uint32),
        number[matrix.indices],
        matrix.data,
        torch.cat([layer.bias for layer in layers]).numpy(force=True)[order],
        torch.cat(errors).numpy(force=True)[order],
        network.activated()[order],
        np.searchsorted(case, np.arange(len(cases) + 1)),
        number[margins].astype(np.int64),
    )


class Worker:
    """One thread's memory."""

    def __init__(self, circuit: Circuit, inputs: int) -> None:
        size, cases, rows = (
            len(circuit.bias),
            len(circuit.case_starts) - 1,
            np.diff(circuit.case_starts).max(),
        )
        self.circuit = circuit
        self.forms = Forms(
            linear=np.empty((size, inputs + 1)),
            pool=np.empty(min(size * size, _POOL)),
            span=np.empty((size, 3), np.int64),
            slope=np.empty(size),
            gap=np.empty(size, np.int64),
            error=np.empty(size),
            size=np.empty(size),
            owner=np.empty(size, np.int64),
            height=np.empty(size),
        )
        self.work = Scratch(
            line=np.zeros(inputs + 1),
            on_gaps=np.zeros(size),
            alpha=np.zeros(size),
            t=np.zeros(size),
            point=np.ones(inputs + 1),
            part=np.empty((2, inputs)),
            hull=np.empty((2, inputs)),
            scores=np.empty(inputs),
            mix=np.empty(rows),
        )
        self.stack = kernel.Stack(
            np.empty((_DEPTH, 2, inputs)),
            np.empty((_DEPTH, cases), bool),
            np.zeros(_DEPTH),
            np.empty((_DEPTH, 2, size)),
        )

    def run(self, box: np.ndarray, open_cases: np.ndarray, budget: int, shift: float) -> tuple[int, int, int]:
        self.stack.box[0], self.stack.open_cases[0] = box, open_cases
        self.stack.known[0, 0], self.stack.known[0, 1] = -np.inf, np.inf
        return kernel.search(self.circuit, self.forms, self.work, self.stack, budget, shift)

    def candidate(self, top: int) -> Tensor:
        lower, upper = self.stack.box[top]
        share = (self.work.point[:-1] + 1) / 2
        return torch.from_numpy(lower * (1 - share) + upper * share)[None]


@cache
def load_kernel() -> None:
    """Compile the kernel, or load it from numba's cache, before any clock starts."""
    one = torch.ones(1, dtype=torch.float64)
    network = Network((Layer((), one), Layer(((0, Diagonal(one)),), one)))
    Worker(lay_out(network, torch.ones(1, 1, dtype=torch.bool)), 1).run(
        np.zeros((2, 1)), np.ones(1, bool), 1, 0.0
    )


class CompiledSplitter:
    """Input splitting on every core, for a ReLU network on a box."""

    def __init__(self, task: Task) -> None:
        self.task, self.boxes = task, 0
        self.exhaustive = True
        """False once a box could be neither proven nor falsified."""
        self.blurred = False
        """Whether that came from its bound on its own rounding, which grows with each layer."""
        self._workers = [Worker(lay_out(task.network, task.cases), task.network.inputs)]
        box = torch.cat([task.region.lower, task.region.upper]).numpy(force=True)
        self._age, self._budget, self._shift = count(1), 2, 0.0
        self._waiting = [(0.0, 0, box, np.ones(len(task.cases), bool))]

    def advance(self, deadline: Deadline) -> bool:
        """Work until the deadline. Gives whether no box is left."""
        with ThreadPoolExecutor(cores()) as pool:
            while self._waiting and not deadline.passed:
                self._round(pool)
        return not self._waiting

    def _round(self, pool: ThreadPoolExecutor) -> None:
        jobs = [heapq.heappop(self._waiting)[2:] for _ in range(min(cores(), len(self._waiting)))]
        while len(self._workers) < len(jobs):
            self._workers.append(Worker(self._workers[0].circuit, self.task.network.inputs))
        began, pairs = perf_counter(), list(zip(self._workers, jobs, strict=False))
        others = [pool.submit(worker.run, *job, self._budget, self._shift) for worker, job in pairs[1:]]
        results = [
            self._workers[0].run(*jobs[0], self._budget, self._shift),
            *(other.result() for other in others),
        ]
        pace = max(done for *_, done in results) / (perf_counter() - began)
        if pace * _SLICE > self._budget or perf_counter() - began > _SLICE:
            self._budget = max(2, min(2 * self._budget, int(pace * _SLICE)))
        for worker, result in zip(self._workers, results, strict=False):
            self._collect(worker, *result)

    def _collect(self, worker: Worker, status: int, waiting: int, done: int) -> None:
        self.boxes += done
        self.exhaustive &= status not in (kernel.CANDIDATE, kernel.TOO_FINE)
        if status == kernel.CANDIDATE:
            self.blurred |= worker.forms.error[worker.circuit.case_margins].max() > max(
                self.task.cushion, 1e-9
            )
            self.task.offer(worker.candidate(waiting - 1).to(self.task.cases.device), torch.zeros(1))
            # It did not replay, so it is a near tie. No proof exists; look on for a clearer violation.
            self._shift = max(2 * self._shift, self.task.cushion, 1e-12)
        for at in range(waiting):
            age, stack = next(self._age), worker.stack
            rank = stack.bound[at] if len(self._waiting) < _WORST_FIRST else -1e30 * age
            heapq.heappush(self._waiting, (rank, -age, stack.box[at].copy(), stack.open_cases[at].copy()))
