"""A ReLU network on a box as a linear or mixed-integer program (Tjeng 2019), solved by HiGHS."""

from __future__ import annotations

from typing import NamedTuple

import highspy
import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from proofmark.components.errors import Unsupported
from proofmark.components.verification.bounds.intervals import Bounds
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.graph.activations import ROUNDING
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.task import Task

MIP_TOLERANCE = 1e-6
"""How far above zero, relative to the margins' size, the solver's own dual bound must be."""
_Status = highspy.HighsModelStatus


class Solution(NamedTuple):
    bound: float
    """At most the true minimum. Infinite if no point is feasible."""
    point: Tensor | None


class Program:
    """The columns are every neuron's z, every ReLU's value h, the largest margin t, and for a MIP a binary per ReLU."""

    @np.errstate(all="ignore")  # Bounds that overflowed are noticed before solving.
    def __init__(self, network: Network, bounds: Bounds, integer: bool = False) -> None:
        if not network.piecewise_linear or network.convolutional:
            raise Unsupported(
                "The methods 'mip' and 'star' take ReLU networks of moderate size only. Use 'auto'."
            )
        lower, upper, slack = (torch.cat(part, 1)[0].numpy(force=True) for part in vars(bounds).values())
        is_relu = np.repeat(
            [at in network.activations for at in range(network.last + 1)], [x.size for x in network.layers]
        )
        self.relus, self._network, self._integer = np.flatnonzero(is_relu), network, integer
        self._z, self._t = len(lower), len(lower) + len(self.relus)
        self._ends = low, high = lower[self.relus], upper[self.relus]
        extreme = (
            2 * max(np.abs(lower[-network.outputs :]).max(), np.abs(upper[-network.outputs :]).max()) + 1
        )
        binaries = np.zeros(len(self.relus) if integer else 0)
        self._column_lower = np.concatenate([lower, low.clip(0), [-extreme], binaries])
        self._column_upper = np.concatenate([upper, high.clip(0), [extreme], binaries + 1])
        blocks = [*self._relu_rows(), self._layer_rows(slack), self._margin_rows()]
        self._matrix = sparse.vstack([block[0] for block in blocks], "csr")
        self._row_lower, self._row_upper = (
            np.concatenate([np.broadcast_to(block[side], block[0].shape[:1]) for block in blocks])
            for side in (1, 2)
        )
        self._solver = self._load()

    def fix(self, phases: np.ndarray) -> None:
        """Hold each ReLU active (1) or inactive (−1), or leave it relaxed (0)."""
        count = len(self.relus)
        self._row_upper[:count] = np.where(phases > 0, 0.0, np.inf)
        self._column_upper[self._z : self._t] = np.where(phases < 0, 0.0, self._ends[1].clip(0))
        index = np.arange(self._z, self._t, dtype=np.int32)
        self._solver.changeColsBounds(count, index, self._column_lower[index], self._column_upper[index])
        self._send_rows(np.arange(count))

    def least(self, column: int, sign: float, deadline: Deadline) -> Solution:
        """Minimise sign × one column."""
        deadline.check()
        cost, solver = np.zeros(len(self._column_lower)), self._solver
        if not np.isfinite(np.concatenate([self._matrix.data, self._column_lower, self._column_upper])).all():
            return Solution(-np.inf, None)
        cost[column] = sign
        solver.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)
        solver.setOptionValue("time_limit", deadline.left + (0.0 if self._integer else solver.getRunTime()))
        solver.run()
        solution = solver.getSolution()
        point = (
            torch.tensor([solution.col_value[: self._network.inputs]], dtype=torch.float64)
            if solution.value_valid
            else None
        )
        return Solution(
            self._mip_bound() if self._integer and len(self.relus) else self._lp_bound(cost, solution), point
        )

    def least_margin(self, members: Tensor, deadline: Deadline) -> Solution:
        """Minimise the largest of these margins."""
        rows = np.arange(-len(members), 0) + len(self._row_upper)
        self._row_upper[rows] = np.where(members.numpy(force=True), 0.0, np.inf)
        self._send_rows(rows)
        return self.least(self._t, 1.0, deadline)

    def refutes(self, task: Task, members: Tensor) -> bool:
        """Whether the case is impossible. If it is not, the solver's point is offered."""
        tolerance = 0.0
        if self._integer:
            tolerance = MIP_TOLERANCE * (self._column_upper[self._t] - 1) / 2 + 1e-7
            self._solver.setOptionValue("objective_bound", 2 * tolerance)
            self._solver.setOptionValue("objective_target", -10 * tolerance - 2 * task.cushion)
        bound, point = self.least_margin(members, task.deadline)
        if not bound > tolerance and point is not None:
            task.offer(point.to(members.device), torch.zeros(1))
        return bool(bound > tolerance)

    def _mip_bound(self) -> float:
        status = self._solver.getModelStatus()
        if (
            status == _Status.kInfeasible
        ):  # Nothing lies below the cut-off. Without one, the solver has failed.
            cutoff = self._solver.getOptionValue("objective_bound")[1]
            return cutoff if np.isfinite(cutoff) else -np.inf
        return self._solver.getInfo().mip_dual_bound if status == _Status.kOptimal else -np.inf

    def _lp_bound(self, cost: np.ndarray, solution: highspy.HighsSolution) -> float:
        if self._solver.getModelStatus() == _Status.kInfeasible:
            ray = np.asarray(self._solver.getDualRay()[2])
            return np.inf if self._dual_bound(0 * cost, ray) > 0 else -np.inf
        return self._dual_bound(cost, np.array(solution.row_dual)) if solution.dual_valid else -np.inf

    def _dual_bound(self, cost: np.ndarray, multipliers: np.ndarray) -> float:
        """Weak duality holds for any multipliers, so this does not rest on the solver (Neumaier 2004)."""
        sides = np.where(multipliers > 0, self._row_lower, self._row_upper)
        multipliers, sides = (np.where(np.isfinite(sides), part, 0.0) for part in (multipliers, sides))
        rest = cost - multipliers @ self._matrix
        reach = np.maximum(-self._column_lower, self._column_upper)
        size = np.abs(multipliers) @ (abs(self._matrix) @ reach + np.abs(sides)) + np.abs(cost) @ reach
        return (
            multipliers @ sides
            + rest @ np.where(rest > 0, self._column_lower, self._column_upper)
            - ROUNDING * size
        )

    def _columns(self, index: np.ndarray, weights: np.ndarray | float = 1.0) -> sparse.csr_array:
        """One row for each of these columns."""
        parts = weights * np.ones(len(index)), index, np.arange(len(index) + 1)
        return sparse.csr_array(parts, (len(index), len(self._column_lower)))

    def _relu_rows(self) -> list[tuple]:
        below, above = (-self._ends[0]).clip(0), self._ends[1].clip(0)
        number = np.arange(len(self.relus))
        h, z = self._columns(self._z + number), self._columns(self.relus)
        if self._integer:
            on = self._t + 1 + number
            upper = [
                (h - self._columns(on, above), -np.inf, 0.0),
                (h - z + self._columns(on, below), -np.inf, below),
            ]
            return [(h - z, 0.0, np.inf), *upper]
        chord = above / np.where(above > 0, above + below, 1.0)
        return [
            (h - z, 0.0, np.inf),
            (h - self._columns(self.relus, chord), -np.inf, chord * below * (1 + ROUNDING)),
        ]

    def _layer_rows(self, slack: np.ndarray) -> tuple:
        network, value = self._network, np.arange(self._z)
        value[self.relus] = np.arange(self._z, self._t)
        bias = torch.cat([layer.bias for layer in network.layers[1:]]).numpy(force=True)
        rows = self._columns(np.arange(self._z)) - network.matrix() @ self._columns(value)
        return rows[network.inputs :], bias - slack[network.inputs :], bias + slack[network.inputs :]

    def _margin_rows(self) -> tuple:
        margins = np.arange(self._z - self._network.outputs, self._z)
        return self._columns(margins) - self._columns(np.full_like(margins, self._t)), -np.inf, np.inf

    def _send_rows(self, rows: np.ndarray) -> None:
        self._solver.changeRowsBounds(
            len(rows), rows.astype(np.int32), self._row_lower[rows], self._row_upper[rows]
        )

    def _load(self) -> highspy.Highs:
        solver, matrix = highspy.Highs(), self._matrix
        options = {"output_flag": False, "small_matrix_value": 1e-12, "mip_rel_gap": 0.0, "mip_abs_gap": 0.0}
        # HiGHS gives its proof of infeasibility only for a program that it has not presolved.
        for name, value in (options | {"presolve": "off", "mip_feasibility_tolerance": 1e-7}).items():
            solver.setOptionValue(name, value)
        solver.addVars(matrix.shape[1], self._column_lower, self._column_upper)
        solver.addRows(
            matrix.shape[0],
            self._row_lower,
            self._row_upper,
            matrix.nnz,
            matrix.indptr[:-1],
            matrix.indices,
            matrix.data,
        )
        binaries = np.arange(self._t + 1, matrix.shape[1], dtype=np.int32)
        solver.changeColsIntegrality(len(binaries), binaries, np.ones(len(binaries), np.uint8))
        return solver
