"""The threat that a budget stands for."""

from typing import cast

from proofmark.components.patches import PatchThreat
from proofmark.components.settings import Norm
from proofmark.components.threat import Domain, Threat


def threat_for(norm: str, eps: float, domain: Domain) -> Threat:
    if norm == "patch":
        return PatchThreat("linf", eps, domain)
    return Threat(cast(Norm, norm), eps, domain)
