"""The steps of a run that both attacks and proves."""

from proofmark.components.assessment.bracket import check_bracket
from proofmark.components.attacks.counterexamples import with_counterexamples
from proofmark.components.condition import Condition
from proofmark.components.subject import Subject
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


@step("worst case")
def count_counterexamples(run: Run, subject: Subject | None, conditions: list[Condition]) -> list[Condition]:
    if subject is None:
        return conditions
    return with_counterexamples(conditions, subject, run.spec.constraints.domain(subject.data))


@step("bracket check")
def check_soundness(run: Run, conditions: list[Condition]) -> None:
    if {"attack", "certificate"} <= {one.kind for one in conditions}:
        check_bracket(run.result.folder, run.result.folder)
