"""A linear or mixed-integer program over bounded columns, solved by HiGHS."""

from __future__ import annotations

from typing import Any, NamedTuple

import highspy
import numpy as np
from scipy import sparse

from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.graph.activations import ROUNDING

_Status = highspy.HighsModelStatus
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",  # HiGHS gives its proof of infeasibility only for a program that it has not presolved.
    "small_matrix_value": 1e-12,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
    "mip_feasibility_tolerance": 1e-9,
}
_SECOND_OPINION = {
    "presolve": "on",
    "mip_feasibility_tolerance": 1e-6,
    "random_seed": 1,
    "mip_max_improving_sols": 1,
}


class Solution(NamedTuple):
    bound: float
    """At most the true minimum. Infinite if no point is feasible."""
    values: np.ndarray | None


class Solver:
    """`rows` and `columns` hold the lower and the upper limits, and may be changed between solves.

    HiGHS sees every column and row scaled to a size of about one, so that its tolerances are relative.
    """

    def __init__(
        self, matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray, binaries: int
    ) -> None:
        self._matrix, self.rows, self.columns, self._integer = matrix, rows, columns, binaries > 0
        self.units = _power_of_two(np.abs(columns).max(0))
        self._sizes = abs(matrix) @ self.units
        self._row_units = _power_of_two(self._sizes)
        self._usable = (
            np.isfinite(self._sizes).all() and np.isfinite(columns).all() and not np.isnan(rows).any()
        )
        self._highs: Any = highspy.Highs()  # Its type stubs lag behind it.
        highs: Any = self._highs
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        scaled = (
            sparse.diags_array(1 / self._row_units) @ matrix @ sparse.diags_array(self.units, format="csr")
        )
        highs.addVars(matrix.shape[1], *(columns / self.units))
        highs.addRows(
            len(self._sizes),
            *(rows / self._row_units),
            scaled.nnz,
            scaled.indptr[:-1],
            scaled.indices,
            scaled.data,
        )
        last = np.arange(matrix.shape[1] - binaries, matrix.shape[1], dtype=np.int32)
        highs.changeColsIntegrality(binaries, last, np.ones(binaries, np.uint8))

    def least(
        self, column: int, sign: float, deadline: Deadline, enough: tuple[float, float] = (-np.inf, np.inf)
    ) -> Solution:
        """Minimise sign × one column. A MIP stops once it is known to lie outside the interval `enough`."""
        deadline.check()
        if not self._usable:
            return Solution(-np.inf, None)
        highs, unit, cost = self._highs, self.units[column], np.zeros(len(self.units))
        cost[column] = sign
        self._send(cost)
        if self._integer:
            highs.setOptionValue("objective_target", enough[0] / unit)
            lower, upper = np.sort(sign * np.minimum(sign * self.columns[:, column], enough[1]))
            highs.changeColBounds(int(column), lower / unit, upper / unit)
        highs.setOptionValue("time_limit", deadline.left + (0.0 if self._integer else highs.getRunTime()))
        highs.run()
        solution = highs.getSolution()
        values = self.units * solution.col_value if solution.value_valid else None
        return Solution(
            self._mip_bound(unit, enough[1], deadline)
            if self._integer
            else self._lp_bound(cost, unit, solution),
            values,
        )

    def _send(self, cost: np.ndarray) -> None:
        rows, columns = (np.arange(count, dtype=np.int32) for count in self._matrix.shape)
        self._highs.changeColsCost(len(columns), columns, cost)
        self._highs.changeColsBounds(len(columns), columns, *(self.columns / self.units))
        self._highs.changeRowsBounds(len(rows), rows, *(self.rows / self._row_units))

    def _mip_bound(self, unit: float, cutoff: float, deadline: Deadline) -> float:
        status = self._highs.getModelStatus()
        # Without the cut-off our programs have a point, so "infeasible" says that none lies below it.
        if status == _Status.kInfeasible and np.isfinite(cutoff):
            return cutoff if self._is_infeasible_another_way(deadline) else -np.inf
        return (
            min(unit * self._highs.getInfo().mip_dual_bound, cutoff)
            if status == _Status.kOptimal
            else -np.inf
        )

    def _is_infeasible_another_way(self, deadline: Deadline) -> bool:
        """That answer comes with no certificate, and on a badly scaled program rounding alone can cause it."""
        second: Any = highspy.Highs()
        for name, value in (_OPTIONS | _SECOND_OPINION | {"time_limit": deadline.left}).items():
            second.setOptionValue(name, value)
        second.passModel(self._highs.getModel())
        second.run()
        return second.getModelStatus() == _Status.kInfeasible

    def _lp_bound(self, cost: np.ndarray, unit: float, solution: highspy.HighsSolution) -> float:
        if self._highs.getModelStatus() == _Status.kInfeasible:
            ray = self._highs.getDualRay()[2] / self._row_units
            return np.inf if self._dual_bound(0 * cost, ray) > 0 else -np.inf
        return (
            self._dual_bound(cost, unit / self._row_units * solution.row_dual)
            if solution.dual_valid
            else -np.inf
        )

    def _dual_bound(self, cost: np.ndarray, multipliers: np.ndarray) -> float:
        """Weak duality holds for any multipliers, so this does not rest on the solver (Neumaier 2004)."""
        sides = np.where(multipliers > 0, *self.rows)
        multipliers, sides = (np.where(np.isfinite(sides), part, 0.0) for part in (multipliers, sides))
        rest = cost - multipliers @ self._matrix
        size = np.abs(multipliers) @ (self._sizes + np.abs(sides)) + np.abs(cost) @ self.units
        return multipliers @ sides + rest @ np.where(rest > 0, *self.columns) - ROUNDING * size


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    """The next one at or above each size, since scaling by it rounds nothing."""
    return 2.0 ** np.ceil(np.log2(np.where(sizes > 1e-100, sizes, 1.0)))
