"""The step that turns the verifier's answers into the dossier."""

from collections.abc import Sequence
from typing import Any

from proofmark.components.condition import Condition
from proofmark.components.dossier.certificates import file_certificates
from proofmark.components.dossier.closing import close
from proofmark.components.dossier.filing import Filing
from proofmark.components.dossier.properties import file_property, judgement_of
from proofmark.components.models.load import Source
from proofmark.components.subject import Subject
from proofmark.components.verification.questions import Property
from proofmark.components.verification.records import PropertyRecord
from proofmark.tasks.run import Run
from proofmark.tasks.step import step

MOST_WARNINGS = 10


@step("replay", "replay and dossier")
def write_dossier(
    run: Run,
    properties: Sequence[tuple[Property, Source]],
    records: Sequence[PropertyRecord],
    subject: Subject | None,
    conditions: list[Condition],
) -> None:
    """Replay each counterexample, finish the records, and judge each property. `conditions` are all of the run's."""
    spec, result = run.spec, run.result
    if not properties and not spec.certificates:
        return
    version = " ".join(one.sha256 for one in result.inputs if one.role == "model") or None
    filing = Filing(result.folder, spec.dossier, version, _preprocessing(run, subject))
    result.properties = [
        file_property(filing, entry, question, source.onnx(), record)
        for entry, ((question, source), record) in enumerate(zip(properties, records, strict=True))
    ]
    if subject is not None and spec.certificates:
        domain = spec.constraints.domain(subject.data)
        file_certificates(filing, spec.certificates, conditions, subject, domain)
    tolerance = getattr(subject.problem, "tolerance", None) if subject else None  # A classifier has none.
    result.dossier = close(filing, result, spec.seed, tolerance)
    result.warnings += filing.errors[:MOST_WARNINGS]
    judged = list(map(judgement_of, result.properties))
    names = {one.requirement for one in judged}
    result.requirements = [one for one in result.requirements if one.requirement not in names] + judged


def _preprocessing(run: Run, subject: Subject | None) -> dict[str, Any]:
    """From a sample to the model's own input."""
    stated = run.spec.model.model_dump(mode="json", include={"input_range", "normalize", "channel_order"})
    if subject is None:
        return stated
    if subject.model.normalisation:
        mean, std = (values.flatten().tolist() for values in subject.model.normalisation)
        stated["normalize"] = stated["normalize"] or {"mean": mean, "std": std}
    facts = run.result.findings.facts if run.result.findings else {}
    found = {
        "input_range": subject.data.input_range,
        "shape": subject.data.shape,
        "layout": facts.get("Layout"),
    }
    return stated | found
