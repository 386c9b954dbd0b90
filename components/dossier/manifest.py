"""`dossier/manifest.json`: what was fixed before the run, and where each goal's evidence lies."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from proofmark.components.dossier.settings import DeclaredLevel, DossierSettings
from proofmark.components.reporting.hashes import InputHash
from proofmark.components.verification.records import RESULTS, Comparison, ModelRecord, Record, Result

DOSSIER = "dossier"
MANIFEST = f"{DOSSIER}/manifest.json"
PAGE = f"{DOSSIER}/index.html"
CENTRES = f"{DOSSIER}/centres"
DOMAIN = f"{CENTRES}/domain.npz"
SCOPE = (
    "This dossier is evidence from formal methods, of the kind that ISO/IEC 24029-2 covers. It is not a conformity "
    "assessment, and it gives no presumption of conformity. A proof holds for this model and the stated region "
    "only, and says nothing of inputs between regions. An undetermined result is not a pass."
)


class Goal(Record):
    """One VNN-LIB property, or one budget of a certificate, which has a property for each sample."""

    name: str
    kind: Literal["property", "certificate"]
    entry: int
    """Its place in the spec's `properties` or `certificates`."""
    condition: int | None = None
    """For a certificate: the `condition` of its rows in `samples.parquet`."""
    level: float | None = None
    """For a certificate: the budget."""
    question: dict[str, Any]
    """As the spec asks it, with the method and the time limit."""
    reason: str
    """Why this method."""
    inputs: int
    """The input dimension."""
    outputs: int | None = None
    nodes: int | None
    weights: int | None
    model: ModelRecord
    records: str
    log: str
    property_files: list[str] = Field(default_factory=list)
    """For a VNN-LIB property. A certificate's records name their own."""
    counterexamples: str | None = None
    results: dict[Result, int]
    comparison: dict[Comparison, int]
    triggers: list[str]
    """The changes that void its results."""


class Manifest(Record):
    format: Literal[1] = 1
    name: str
    scope: str = SCOPE
    started: datetime
    verifier: str
    answer_mapping: dict[str, Result] = RESULTS
    versions: dict[str, str]
    platform: str
    seed: int
    inputs: list[InputHash]
    preprocessing: dict[str, Any]
    tolerance: float | None
    settings: DossierSettings
    """The declared level, and the documents behind it."""
    gaps: list[str]
    """What the procedure asks for and the spec does not give."""
    goals: list[Goal]
    files: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of the dossier's other files, by their path from the run folder."""


class Summary(Record):
    """The dossier in `result.json`. It counts a record for each property, and for each sample and budget."""

    manifest: str = MANIFEST
    page: str = PAGE
    declared: DeclaredLevel | None
    results: dict[Result, int]
    comparison: dict[Comparison, int]
