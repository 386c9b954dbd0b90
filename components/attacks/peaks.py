"""No one input is the worst for every horizon or every kind of error, so each error keeps its own worst."""

import numpy as np
from torch import Tensor

from proofmark.components.judge import Ruling
from proofmark.components.problems.problem import Problem
from proofmark.components.problems.regression import Regression
from proofmark.components.problems.structured import PEAKS, Structured


class Peaks:
    def __init__(self, problem: Problem, clean: Tensor, y: Tensor) -> None:
        self._problem, self._y = problem, y
        self._worst = self._errors(clean, y)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """For the per-sample table. Other problems have none."""
        return {name: values.copy() for name, values in self._worst.items()}

    def see(self, rows: Tensor, ruling: Ruling) -> None:
        rows = rows[ruling.admitted]
        for name, values in self._errors(ruling.outputs[ruling.admitted], self._y[rows]).items():
            np.maximum.at(self._worst[name], rows.numpy(), values)

    def _errors(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        if isinstance(self._problem, Structured) and len(y):
            return {
                name: values for name, values in self._problem.columns(outputs, y).items() if name in PEAKS
            }
        return self._problem.errors(outputs, y) if isinstance(self._problem, Regression) else {}
