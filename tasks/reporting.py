"""The steps that every flow ends with."""

from proofmark.components.condition import Condition
from proofmark.components.reporting.evidence import save_evidence, write_samples
from proofmark.components.reporting.report import write_report
from proofmark.components.subject import Subject
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


@step("metrics")
def assess(run: Run, subject: Subject | None, conditions: list[Condition], kinds: tuple[str, ...]) -> None:
    """Save the evidence, and judge the requirements on these kinds of measurement."""
    result = run.result
    if subject is None:
        write_samples([], {}, result.folder)
        return
    measured = save_evidence(conditions, subject, result.folder)
    result.baseline = [one for one in measured if one.kind == "clean"]
    result.measurements = [one for one in measured if one.kind != "clean"]
    result.warnings += dict.fromkeys(f"{one.method}: {note}" for one in conditions for note in one.notes)
    judged = [one for one in run.spec.requirements if run.spec.kinds_judged_by(one) & {"clean", *kinds}]
    result.requirements = [one.judge(measured) for one in judged] + result.requirements


@step("visualisation")
def visualise(run: Run) -> None:
    write_report(run.result)
