"""`result.json`: everything that a run found."""

from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from proofmark.components.assessment.metrics import GAP, Measurement
from proofmark.components.assessment.requirements import WORST_FIRST, Judgement, Verdict
from proofmark.components.comparison.audit import AuditRecord
from proofmark.components.dossier.manifest import DOSSIER, MANIFEST, Summary
from proofmark.components.intake.findings import Findings
from proofmark.components.reporting.hashes import InputHash, hash_folder
from proofmark.components.reporting.stored import digest_of, hash_sections, read_spec
from proofmark.components.selection import Choice
from proofmark.components.studies.study import Outcome
from proofmark.components.training.history import History
from proofmark.components.training.improvement import Improvement
from proofmark.components.verification.records import PropertyRecord


def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("proofmark", "torch", "onnxruntime")}


class Result(BaseModel):
    model_config = ConfigDict(
        ser_json_inf_nan="strings", protected_namespaces=(), use_attribute_docstrings=True
    )

    format: Literal[1] = 1
    flow: str
    name: str
    mlflow_run_id: str
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    versions: dict[str, str] = Field(default_factory=_versions)
    spec_file: str | None = None
    """Where the user's own spec was, if it was a file."""
    inputs: list[InputHash] = []
    findings: Findings | None = None
    selection: list[Choice] = []
    baseline: list[Measurement] = []
    """The clean figures in full."""
    measurements: list[Measurement] = []
    subgroups: list[Measurement] = []
    """Each measurement within each subgroup of `data.groups`."""
    worst_groups: list[Measurement] = []
    """For each of them, the worst subgroup and its gap to the best."""
    per_class: list[Measurement] = []
    studies: list[Outcome] = []
    properties: list[PropertyRecord] = []
    dossier: Summary | None = None
    requirements: list[Judgement] = []
    training: History | None = None
    improvement: Improvement | None = None
    audit: AuditRecord | None = None
    model_file: str | None = None
    debiai_project: str | None = None
    warnings: list[str] = []
    files: dict[str, str] = {}
    """The SHA-256 of the folder's other files. The dossier's manifest lists the dossier's."""
    spec_sections: dict[str, str] = {}
    """The SHA-256 of each section of `spec.yaml`, or of each entry if the section is a list."""
    digest: str | None = None
    """The SHA-256 of all else in this file, as JSON with sorted keys."""
    folder: Path = Field(default=Path(), exclude=True)
    """The run folder."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def clean(self) -> dict[str, int | float] | None:
        if not self.baseline:
            return None
        return {"n": self.baseline[0].n} | {one.metric: one.value for one in self.baseline}

    @property
    def study_figures(self) -> list[Measurement]:
        return [one for study in self.studies for one in study.figures]

    @property
    def figures(self) -> list[Measurement]:
        """Everything that a requirement can bound."""
        gaps = [one for one in self.worst_groups if one.metric.endswith(GAP)]
        return [
            *self.baseline,
            *self.measurements,
            *self.subgroups,
            *gaps,
            *self.per_class,
            *self.study_figures,
        ]

    @property
    def verdict(self) -> Verdict:
        return min((one.verdict for one in self.requirements), key=WORST_FIRST.index, default="meets")

    @property
    def all_warnings(self) -> list[str]:
        return [*(self.findings.warnings if self.findings else ()), *self.warnings]

    @property
    def passed(self) -> bool:
        """Whether every requirement that this flow judges is met."""
        return self.verdict == "meets"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def headline(self) -> str:
        if not self.requirements:
            return "No requirements were judged."
        met = sum(one.verdict == "meets" for one in self.requirements)
        undetermined = sum(one.verdict == "undetermined" for one in self.requirements)
        total = len(self.requirements)
        return f"Requirements: {met} met, {total - met - undetermined} not met, {undetermined} undetermined."


def write_result(result: Result, spec: object = None) -> None:
    """Write `result.json`, with the hashes of all else in the folder. So it comes last.

    `spec` is as the flow received it.
    """
    folder = result.folder
    if isinstance(spec, str | Path):
        result.spec_file = str(Path(spec).expanduser().absolute())
    for one in result.inputs:
        if one.listing:
            (folder / one.listing_file).parent.mkdir(exist_ok=True)
            (folder / one.listing_file).write_bytes(one.listing)
    result.spec_sections = hash_sections(read_spec(folder))
    result.files = {
        name: digest
        for name, digest in hash_folder(folder, folder).items()
        if name not in ("result.json", "spec.yaml")
        and (name == MANIFEST or not name.startswith(f"{DOSSIER}/"))
    }
    result.digest = digest_of(result.model_dump_json())
    (folder / "result.json").write_text(result.model_dump_json(indent=1), encoding="utf-8")
