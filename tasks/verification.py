"""The formal steps: what can be proven."""

from proofmark.components.condition import Condition
from proofmark.components.models.load import Source
from proofmark.components.progress import progress
from proofmark.components.selection import Choice
from proofmark.components.subject import Subject
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.records import PropertyRecord
from proofmark.conf.admission import Properties
from proofmark.conf.jobs.properties import PropertyJob
from proofmark.conf.jobs.sweeps import CertificateShard
from proofmark.tasks.dispatch import Batch, dispatched
from proofmark.tasks.intake import record_selection
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


@step("format check", "format check: properties")
def check_properties(run: Run, source: Source) -> Properties:
    """A bad file is refused before any solving starts."""
    properties = Properties(run.spec.properties, source)
    run.record_inputs("property", list(properties.parsed))
    reason, methods = "It supports the model's operators.", [one.method for one in run.spec.properties]
    record_selection(
        run, [Choice(family="verifier", method=one, usable=True, reason=reason) for one in methods]
    )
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
