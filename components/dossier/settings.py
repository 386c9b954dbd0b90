"""The spec's `dossier` section."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt

from proofmark.components.dossier.stated import Statement, checked
from proofmark.components.errors import suggest
from proofmark.components.settings import Norm, Number, Settings


class DeclaredLevel(Settings):
    """The robustness that the instructions for use claim."""

    norm: Norm = "linf"
    eps: Annotated[Number, Field(gt=0)]
    """The half-width, in the units of `input_range`."""
    within_constraints: bool = False
    """Whether the claim also keeps to the spec's `budget`, `frozen` and `mask`, as the certificates do."""
    statement: str | None = None
    """The claim, word for word."""
    conditions: str | None = None
    """When it applies."""
    source: (
        Literal[
            "risk management file",
            "harmonised standard",
            "prEN 18229-2",
            "ISO/IEC 24029-2",
            "guideline or code of practice",
            "NIST AI RMF or sector framework",
            "state of the art",
        ]
        | None
    ) = None
    """Where the half-width comes from. The first of these that gives one goes before the others."""
    basis: str | None = None
    """Why this half-width."""


class DossierSettings(Settings):
    declared: DeclaredLevel | None = None
    instructions_for_use: str | None = None
    """The document and its version."""
    risk_file: str | None = None
    """The risk management file and its version."""
    provenance: str | None = None
    """Where the samples come from, and how they were kept out of training."""
    recorded_by: str | None = None
    """Who answers for the records."""
    must_hold: Annotated[dict[str, Statement], AfterValidator(checked)] = Field(default_factory=dict)
    """By property: the class that must win, or the good outcome as a formula such as `(> Y_0 Y_1)`."""
    vnnlib_files: NonNegativeInt | None = None
    """How many VNN-LIB files are written for certificates. Unless given, up to 1,000 and about 100 MB."""

    def faults(self, property_ids: Sequence[str]) -> Iterator[str]:
        for name in sorted(self.must_hold.keys() - set(property_ids)):
            hint = suggest(name, property_ids) if property_ids else "The spec lists none."
            yield f"dossier.must_hold names '{name}', which is no property. {hint}"
