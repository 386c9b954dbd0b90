"""The threat that a budget stands for."""

from typing import cast

from proofmark.components.edits import EditThreat
from proofmark.components.patches import PatchThreat
from proofmark.components.settings import Norm
from proofmark.components.threat import Domain, Threat


def threat_for(norm: str, eps: float, domain: Domain) -> Threat:
    if norm == "patch":
        return PatchThreat("linf", eps, domain)
    if norm == "edits":
        return EditThreat("l1", eps, domain)
    return Threat(cast(Norm, norm), eps, domain)
