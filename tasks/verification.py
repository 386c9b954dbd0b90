"""The formal steps: what can be proven."""

from hashlib import sha256

import numpy as np

from proofmark.components.assessment.requirements import Judgement, Verdict
from proofmark.components.condition import Condition
from proofmark.components.models.load import Source
from proofmark.components.selection import Choice
from proofmark.components.subject import Subject
from proofmark.components.verification.certificates import certify
from proofmark.components.verification.properties import check_property, preflight
from proofmark.components.verification.questions import Certificate, Property
from proofmark.components.verification.records import ModelRecord
from proofmark.components.verification.vnnlib import read_vnnlib
from proofmark.conf.intake import device_of
from proofmark.tasks.run import Run
from proofmark.tasks.step import step

_VERDICTS: dict[str, Verdict] = {
    "proven": "meets",
    "falsified": "does not meet",
    "undetermined": "undetermined",
}


@step("format check", "format check: properties")
def check_properties(run: Run, source: Source) -> list[tuple[Property, Source]]:
    """Each property with the model in its units. A bad file is refused before any solving starts."""
    questions = [(question, _in_units_of(question, source)) for question in run.spec.properties]
    run.record_inputs("property", list(dict.fromkeys(question.vnnlib for question, _ in questions)))
    if questions:
        preflight(questions[0][1].onnx())
    for method in dict.fromkeys(question.method for question, _ in questions):
        reason = "It supports the model's operators."
        run.result.selection.append(Choice(family="verifier", method=method, usable=True, reason=reason))
    return questions


def _in_units_of(question: Property, source: Source) -> Source:
    specification = read_vnnlib(question.vnnlib)
    ends = np.array([specification.box(limits).ends() for limits in specification.alternatives])
    return source.taking(ends[:, 0].min(0), ends[:, 1].max(0))


@step("verification", "verification: {question.property_id}")
def verify_property(run: Run, question: Property, source: Source) -> None:
    record = check_property(question, source.onnx(), source.run, device_of(run.spec))
    verdict = _VERDICTS[record.result]
    model = ModelRecord(
        version_hash=" ".join(one.sha256 for one in run.result.inputs if one.role == "model") or None,
        exported_file_hash=sha256(source.onnx().SerializeToString()).hexdigest(),
        preprocessing="None: a property speaks of the model's own inputs.",
    )
    comparison = "not comparable" if verdict == "undetermined" else verdict
    run.result.properties.append(
        record.model_copy(update={"model": model, "declared_level_comparison": comparison})
    )
    run.result.requirements.append(
        Judgement(
            requirement=f"property {record.property_id}", verdict=verdict, reason=f"It is {record.result}."
        )
    )


@step("verification", "verification: {question.method} {question.norm}")
def verify_samples(run: Run, subject: Subject, question: Certificate) -> list[Condition]:
    return certify(question, subject, run.spec.constraints.domain(subject.data))
