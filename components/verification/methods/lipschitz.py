"""Certificates from a Lipschitz constant."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from proofmark.components.registry import Needs
from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.condition import Condition
    from proofmark.components.subject import Subject
    from proofmark.components.threat import Domain
    from proofmark.components.verification.questions import Certificate


class Lipschitz(Verifier):
    """Divides each margin by a bound on how fast it can change. It suits networks trained as `lipschitz`."""

    needs: ClassVar[Needs] = Needs("graph")
    method: str = "lipschitz"
    decides_properties: ClassVar[bool] = False
    defaults: ClassVar[dict[str, Any]] = {"norm": "l2"}
    refuses: ClassVar[tuple[str, ...]] = (
        *Verifier.refuses,
        "radius_steps",
        "dominance",
        "relevance",
        "precision",
    )

    def certify(self, question: Certificate, subject: Subject, domain: Domain, seed: int) -> list[Condition]:
        from proofmark.components.verification.lipschitz.certificates import certify_by_constant

        return certify_by_constant(question, subject, domain)
