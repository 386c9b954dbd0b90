"""Randomized smoothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from proofmark.components.registry import Needs
from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.condition import Condition
    from proofmark.components.subject import Subject
    from proofmark.components.threat import Domain
    from proofmark.components.verification.questions import Certificate


class Smoothing(Verifier):
    """Certifies the model's vote (Cohen 2019) or median (Chiang 2020) under noise, up to a stated chance."""

    needs: ClassVar[Needs] = Needs("scores")
    method: str = "smoothing"
    probabilistic: ClassVar[bool] = True
    decides_properties: ClassVar[bool] = False
    defaults: ClassVar[dict[str, Any]] = {"norm": "l2", "draws": 100_000, "alpha": 0.001}
    refuses: ClassVar[tuple[str, ...]] = ("timeout", "radius_steps", "dominance", "relevance", "precision")

    def certify(self, question: Certificate, subject: Subject, domain: Domain, seed: int) -> list[Condition]:
        from proofmark.components.verification.smoothing.certificates import certify_smoothed

        return certify_smoothed(question, subject, domain, seed)
