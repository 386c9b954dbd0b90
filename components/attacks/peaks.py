"""No one input is the worst for every horizon or every kind of error, so each error keeps its own worst."""

import numpy as np
from torch import Tensor

from proofmark.components.judge import Ruling
from proofmark.components.problems.problem import Problem
from proofmark.components.problems.regression import Regression
from proofmark.components.problems.structured import PEAKS, Structured

REACH = "peak_distance"


class Peaks:
    def __init__(self, problem: Problem, clean: Tensor, y: Tensor) -> None:
        self._problem, self._y = problem, y
        self._worst = self._errors(clean, y)
        self._reach = np.zeros(len(y))
        """How far away the farthest input was that raised one of a sample's errors."""

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """For the per-sample table. Other problems have none."""
        columns = self._worst | {REACH: self._reach} if self._worst else {}
        return {name: values.copy() for name, values in columns.items()}

    def see(self, rows: Tensor, ruling: Ruling, distance: Tensor) -> None:
        admitted = ruling.admitted
        at, away = rows[admitted].numpy(), distance[admitted].numpy()
        for name, values in self._errors(ruling.outputs[admitted], self._y[at]).items():
            np.maximum.at(self._reach, at, np.where(values > self._worst[name][at], away, 0))
            np.maximum.at(self._worst[name], at, values)

    def _errors(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        if isinstance(self._problem, Structured) and len(y):
            return {
                name: values for name, values in self._problem.columns(outputs, y).items() if name in PEAKS
            }
        return self._problem.errors(outputs, y) if isinstance(self._problem, Regression) else {}
