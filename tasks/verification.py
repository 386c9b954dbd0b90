"""The formal steps: what can be proven."""

from proofmark.components.condition import Condition
from proofmark.components.models.load import Source
from proofmark.components.progress import progress
from proofmark.components.selection import Choice
from proofmark.components.subject import Subject
from proofmark.components.verification.properties import preflight
from proofmark.components.verification.questions import Certificate, Property
from proofmark.components.verification.records import PropertyRecord
from proofmark.components.verification.vnnlib import read_vnnlib
from proofmark.conf.jobs.properties import PropertyJob
from proofmark.conf.jobs.sweeps import CertificateShard
from proofmark.tasks.dispatch import Batch, dispatched
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


class Properties(list[tuple[Property, Source]]):
    """Each property with the model in its units."""

    def __init__(self, questions: tuple[Property, ...], source: Source) -> None:
        self.source = source
        self.parsed = {path: read_vnnlib(path) for path in dict.fromkeys(one.vnnlib for one in questions)}
        super().__init__((one, source.taking(*self.parsed[one.vnnlib].hull())) for one in questions)


@step("format check", "format check: properties")
def check_properties(run: Run, source: Source) -> Properties:
    """A bad file is refused before any solving starts."""
    properties = Properties(run.spec.properties, source)
    run.record_inputs("property", list(properties.parsed))
    if properties:
        preflight(properties[0][1].onnx())
    for method in dict.fromkeys(question.method for question in run.spec.properties):
        reason = "It supports the model's operators."
        run.result.selection.append(Choice(family="verifier", method=method, usable=True, reason=reason))
    return properties


def solve_properties(run: Run, properties: Properties) -> list[PropertyRecord]:
    """The verifier's answers, in the same order."""
    jobs = [PropertyJob(question=one, digest=properties.parsed[one.vnnlib].digest) for one, _ in properties]
    if not jobs:
        return []
    records = []
    with (
        dispatched(run, jobs, source=properties.source) as batch,
        progress("properties", len(jobs)) as advance,
    ):
        batch.desk.parsed = properties.parsed
        for job in jobs:
            records.append(_solve(batch, job))
            advance(1)
    return records


@step("verification", "verification: {job.label}")
def _solve(batch: Batch, job: PropertyJob) -> PropertyRecord:
    return batch.result(job)


def verify_samples(run: Run, subject: Subject, question: Certificate) -> list[Condition]:
    shards = CertificateShard.of(question, subject)
    with dispatched(run, shards, subject=subject) as batch:
        return _certify(batch, shards[0].title, shards)


@step("verification", "verification: {title}")
def _certify(batch: Batch, title: str, shards: list[CertificateShard]) -> list[Condition]:
    return batch.conditions(shards)
