"""Compares a result with the declared level."""

import numpy as np

from proofmark.components.dossier.settings import DeclaredLevel
from proofmark.components.threat import Threat
from proofmark.components.verification.records import Comparison, PropertyRecord

Scales = tuple[float, float]
"""The least and the most that one unit of the budget lets an input value change."""
_UNSCALED = (1.0, 1.0)
_NARROWED = (
    "Proven only with the values that the constraints freeze or give smaller budgets. "
    "If the claim keeps to them too, set dossier.declared.within_constraints."
)


def compared(
    record: PropertyRecord,
    declared: DeclaredLevel | None,
    distance: float | None,
    same_units: bool = True,
    scales: Scales = _UNSCALED,
) -> PropertyRecord:
    """`distance` is the counterexample's from the centre, in units of the budget."""
    scales = _UNSCALED if declared and declared.within_constraints else scales
    comparison, reason = _compare(record, declared, distance, same_units, scales)
    return record.model_copy(update={"declared_level_comparison": comparison, "comparison_reason": reason})


def _compare(
    record: PropertyRecord,
    declared: DeclaredLevel | None,
    distance: float | None,
    same_units: bool,
    scales: Scales,
) -> tuple[Comparison, str]:
    region = record.region
    if declared is None:
        return "not comparable", "No level is declared."
    if record.result == "undetermined":
        return "not comparable", "The result is undetermined."
    if region.norm != declared.norm:
        return "not comparable", "The declared level is in another norm."
    if region.half_width is None:
        return "not comparable", "The region is not one whole box, so it has no centre."
    if not same_units:
        return "not comparable", "The file is in the model's normalised units, and the declared level is not."
    if record.result == "proven":
        width = float(np.min(region.half_width))
        if Threat.covers(width * scales[0], declared.eps):
            return "meets", "Proven on a region that contains the declared one."
        if Threat.covers(width, declared.eps):
            return "not comparable", _NARROWED
        return "not comparable", "Proven only on a region that does not contain the declared one."
    if distance is not None and Threat.covers(declared.eps, distance * scales[1]):
        return "does not meet", "A confirmed counterexample lies inside the declared region."
    return "not comparable", "No confirmed counterexample lies inside the declared region."
