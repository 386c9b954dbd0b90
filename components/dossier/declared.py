"""Compares a result with the declared level."""

import numpy as np

from proofmark.components.dossier.settings import DeclaredLevel
from proofmark.components.threat import Threat
from proofmark.components.verification.records import Comparison, PropertyRecord


def compared(
    record: PropertyRecord, declared: DeclaredLevel | None, distance: float | None, same_units: bool = True
) -> PropertyRecord:
    """`distance` is the counterexample's from the centre."""
    comparison, reason = _compare(record, declared, distance, same_units)
    return record.model_copy(update={"declared_level_comparison": comparison, "comparison_reason": reason})


def _compare(
    record: PropertyRecord, declared: DeclaredLevel | None, distance: float | None, same_units: bool
) -> tuple[Comparison, str]:
    region = record.region
    if declared is None:
        return "not comparable", "No level is declared."
    if record.result == "undetermined":
        return "not comparable", "The result is undetermined."
    if region.norm != declared.norm:
        return "not comparable", "The declared level is in another norm."
    if region.half_width is None:
        return "not comparable", "The region is several boxes, so it has no centre."
    if not same_units:
        return "not comparable", "The file is in the model's normalised units, and the declared level is not."
    if record.result == "proven":
        if Threat.covers(float(np.min(region.half_width)), declared.eps):
            return "meets", "Proven on a region that contains the declared one."
        return "not comparable", "Proven only on a region that does not contain the declared one."
    if distance is not None and Threat.covers(declared.eps, distance):
        return "does not meet", "A confirmed counterexample lies inside the declared region."
    return "not comparable", "No confirmed counterexample lies inside the declared region."
