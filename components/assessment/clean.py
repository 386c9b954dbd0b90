"""The baseline: the model on the data as it is."""

from time import perf_counter

from proofmark.components.condition import Condition
from proofmark.components.progress import progress
from proofmark.components.subject import Subject


def run_clean(subject: Subject) -> Condition:
    clean, started = Condition("clean", "clean", idle=subject.data.labels == "predicted"), perf_counter()
    with progress("clean", len(subject.data)) as advance:
        for batch in subject.data.batches():
            clean.add_rows(batch.position, subject.problem.columns(subject.judge.outputs(batch.x), batch.y))
            advance(len(batch.x))
    clean.seconds = perf_counter() - started
    return clean
