"""A ReLU network on a box as a linear or mixed-integer program (Tjeng 2019)."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from proofmark.components.verification.bounds.intervals import Bounds
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.graph.activations import ROUNDING
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.solvers.highs import Solution, Solver
from proofmark.components.verification.task import Task

MOST_WEIGHTS = 2**21
"""HiGHS is given no larger network."""
MIP_TOLERANCE = 1e-6
"""How far above zero, relative to the margins' size, the solver's own dual bound must be."""

Block = tuple[sparse.csr_array, np.ndarray | float, np.ndarray | float]
"""Rows, with their lower and upper limits."""


class Program:
    """The columns are each neuron's z, each ReLU's value h, the largest margin t, and any binaries."""

    @np.errstate(all="ignore")  # The solver notices bounds that overflowed.
    def __init__(self, network: Network, bounds: Bounds, integer: bool = False) -> None:
        lower, upper, slack = (torch.cat(part, 1)[0].numpy(force=True) for part in vars(bounds).values())
        self.relus, self._network = np.flatnonzero(network.activated()), network
        self._h, self._t = len(lower), len(lower) + len(self.relus)
        self._binaries = len(self.relus) if integer else 0
        self._below, self._above = (-lower[self.relus]).clip(0), upper[self.relus].clip(0)
        extreme, zeros = np.abs([lower, upper])[:, -network.outputs :].max(), np.zeros(self._binaries)
        columns = np.block(
            [[lower, lower[self.relus].clip(0), -extreme, zeros], [upper, self._above, extreme, zeros + 1]]
        )
        blocks = [*self._relu_rows(), self._layer_rows(slack), self._margin_rows()]
        rows = np.block(
            [[np.broadcast_to(block[side], block[0].shape[:1]) for block in blocks] for side in (1, 2)]
        )
        self._solver = Solver(
            sparse.vstack([block[0] for block in blocks], "csr"), rows, columns, self._binaries
        )

    def fix(self, phases: np.ndarray) -> None:
        """Hold each ReLU active (1) or inactive (−1), or leave it relaxed (0)."""
        self._solver.rows[1, : len(phases)] = np.where(phases > 0, 0.0, np.inf)
        self._solver.columns[1, self._h : self._t] = np.where(phases < 0, 0.0, self._above)

    def least(self, neuron: int, sign: float, deadline: Deadline) -> Solution:
        """Minimise sign·z of one neuron."""
        return self._solver.least(neuron, sign, deadline)

    def least_margin(
        self, members: Tensor, deadline: Deadline, enough: tuple[float, float] = (-np.inf, np.inf)
    ) -> Solution:
        """Minimise the largest of these margins."""
        self._solver.rows[1, -len(members) :] = np.where(members.numpy(force=True), 0.0, np.inf)
        return self._solver.least(self._t, 1.0, deadline, enough)

    def refutes(self, task: Task, members: Tensor) -> bool:
        """Whether the case is impossible. If it is not, the solver's point is offered."""
        tolerance = MIP_TOLERANCE * self._solver.units[self._t] if self._binaries else 0.0
        bound, values = self.least_margin(
            members, task.deadline, (-10 * tolerance - 2 * task.cushion, 2 * tolerance)
        )
        if not bound > tolerance and values is not None:
            task.offer(
                torch.tensor(values[None, : self._network.inputs], device=members.device), torch.zeros(1)
            )
        return bool(bound > tolerance)

    def _pick(self, index: np.ndarray, weights: np.ndarray | float = 1.0) -> sparse.csr_array:
        """One row for each of these columns."""
        parts = weights * np.ones(len(index)), index, np.arange(len(index) + 1)
        return sparse.csr_array(parts, (len(index), self._t + 1 + self._binaries))

    def _relu_rows(self) -> list[Block]:
        below, above, number = self._below, self._above, np.arange(len(self.relus))
        h, z = self._pick(self._h + number), self._pick(self.relus)
        if self._binaries:
            on = self._t + 1 + number
            return [
                (h - z, 0.0, np.inf),
                (h - self._pick(on, above), -np.inf, 0.0),
                (h - z + self._pick(on, below), -np.inf, below),
            ]
        chord = above / np.where(above > 0, above + below, 1.0)
        return [
            (h - z, 0.0, np.inf),
            (h - self._pick(self.relus, chord), -np.inf, chord * below + ROUNDING * above),
        ]

    def _layer_rows(self, slack: np.ndarray) -> Block:
        network, value = self._network, np.arange(self._h)
        value[self.relus] = np.arange(self._h, self._t)
        bias = torch.cat([layer.bias for layer in network.layers[1:]]).numpy(force=True)
        rows = self._pick(np.arange(self._h)) - network.matrix() @ self._pick(value)
        return rows[network.inputs :], bias - slack[network.inputs :], bias + slack[network.inputs :]

    def _margin_rows(self) -> Block:
        margins = np.arange(self._h - self._network.outputs, self._h)
        return self._pick(margins) - self._pick(np.full_like(margins, self._t)), -np.inf, np.inf
