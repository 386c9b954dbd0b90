"""Turns a proposal into a counterexample of a VNN-LIB box, or rejects it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
from torch import Tensor

from proofmark.components.verification.formulas import Case
from proofmark.components.verification.records import Counterexample
from proofmark.components.verification.specification import Box


def violates(cases: Iterable[Case], x: np.ndarray, y: np.ndarray) -> bool:
    """Exactly, for finite inputs and outputs."""
    return any(all(constraint.holds({"X": x, "Y": y}) for constraint in case) for case in cases)


@dataclass
class Replayer:
    box: Box
    run: Callable[[np.ndarray], np.ndarray]
    """The user's own model, from one flat input to its flat output."""
    dtype: type

    def __call__(self, proposals: Tensor) -> Counterexample | None:
        lower, upper, rounded = self._representable
        for proposal in proposals.numpy(force=True):
            x = proposal.astype(self.dtype).clip(lower, upper)
            if not np.isfinite(x).all() or not np.isfinite(y := self.run(x)).all():
                continue
            if violates(self.box.cases, x, y):
                return Counterexample(
                    input=x.tolist(),
                    replayed_output=y.tolist(),
                    violation_confirmed=True,
                    rounded_inputs=rounded.tolist(),
                )
        return None

    def contains(self, x: np.ndarray) -> bool:
        lower, upper, _ = self._representable
        return bool(((lower <= x) & (x <= upper)).all())

    @cached_property
    def _representable(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The outermost values of the model's type within the exact box, and the inputs that have none."""
        ends = self.box.ends()
        lower, upper = (self._inwards(end, above) for end, above in zip(ends, (False, True), strict=True))
        rounded = np.flatnonzero(lower > upper)
        lower[rounded] = upper[rounded] = (ends[0][rounded] + ends[1][rounded]) / 2
        return lower, upper, rounded

    def _inwards(self, end: np.ndarray, above: bool) -> np.ndarray:
        values: np.ndarray = end.clip(np.finfo(self.dtype).min, np.finfo(self.dtype).max).astype(self.dtype)
        outside = values > end if above else values < end
        for at in np.flatnonzero(values == end).tolist():  # Here float64 cannot tell, but the digits can.
            limit, value = self.box.limit(at, above), Decimal(float(values[at]))
            outside[at] = limit.strict if value == limit.value else (value > limit.value) == above
        return np.where(outside, np.nextafter(values, self.dtype(-np.inf if above else np.inf)), values)
