"""Whether a recorded answer stands against the property as it is stated. Filing and `replay` both ask here."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from proofmark.components.dossier.frozen import Frozen
from proofmark.components.dossier.stated import Stated
from proofmark.components.judge import Judge
from proofmark.components.threat import Threat
from proofmark.components.verification.formulas import Case
from proofmark.components.verification.records import Counterexample
from proofmark.components.verification.specification import Specification
from proofmark.components.verification.witnesses import Replayer, violates

_INVERTED = "A VNN-LIB file must assert the bad outcome, not the good one."
_ROUNDING = 1e-5


class Replayed(NamedTuple):
    fault: str | None = None
    tie: bool = False
    """It violates the property only to within this runtime's rounding."""
    outputs: np.ndarray | None = None


def replay_counterexample(
    example: Counterexample, specification: Specification, frozen: Frozen, stated: Stated | None
) -> Replayed:
    """Of a VNN-LIB property."""
    x = np.array(example.input or [], float)
    if x.size != specification.inputs or not np.isfinite(x).all():
        return Replayed("The counterexample is not an input of the model.")
    x = x.astype(frozen.dtype)
    boxes = (box for box in specification.boxes if Replayer(box, frozen, frozen.dtype).contains(x))
    cases = [case for box in boxes for case in box.cases]
    if not cases:
        return Replayed("The counterexample lies outside the property's region.")
    y, recorded = frozen(x), np.array(example.replayed_output or [], float)
    if not np.isfinite(y).all() or len(y) < max(specification.outputs, stated.outputs if stated else 0):
        return Replayed("The model does not give the outputs that the property speaks of.", outputs=y)
    same = recorded.shape == y.shape and np.abs(recorded - y).max() <= _ROUNDING * max(1.0, np.abs(y).max())

    def check(violations: list[Case], fault: str) -> Replayed:
        if violates(violations, x, y):
            return Replayed(outputs=y)
        return (
            Replayed(None, True, y)
            if same and violates(violations, x, recorded)
            else Replayed(fault, False, y)
        )

    by_file = check(cases, "The model's output at the counterexample does not violate the property.")
    if by_file.fault or stated is None:
        return by_file
    return check(stated.violations, f"The file's counterexample satisfies {stated.formula}. {_INVERTED}")


def gap_in_proof(specification: Specification, stated: Stated | None) -> str | None:
    """Why a proof of the file would be no proof of the stated property."""
    if stated is None or stated.is_covered_by(box.cases for box in specification.boxes):
        return None
    return f"The file is not shown to rule out every violation of {stated.formula}. {_INVERTED}"


def replay_examples(
    threat: Threat, judge: Judge | None, x: Tensor, y: Tensor, points: Tensor
) -> list[Replayed]:
    """Of samples. Without a `judge`, only the budget, the range and the constraints are checked."""
    outside = "The example is beyond its budget, its range or its constraints."
    admitted = threat.admits(x, points).tolist()
    if judge is None:
        return [Replayed(None if inside else outside) for inside in admitted]
    outputs = judge.outputs(points)
    correct = judge.problem.correct(outputs, y)
    for row in correct.nonzero():  # Batched kernels round differently.
        outputs[row] = judge.outputs(points[row])
        correct[row] = judge.problem.correct(outputs[row], y[row])
    close = judge.problem.margin(outputs, y) <= _ROUNDING * outputs.abs().amax(1).clamp(min=1)
    faults = [
        outside if not inside else "The model answers the example correctly." if right else None
        for inside, right in zip(admitted, (correct & ~close).tolist(), strict=True)
    ]
    return list(map(Replayed, faults, torch.logical_and(correct, close).tolist(), outputs.numpy()))
