"""The steps that every flow ends with."""

from proofmark.components.assessment.metrics import bounded_by_members, named
from proofmark.components.assessment.outputs import by_output
from proofmark.components.assessment.subgroups import by_group, groups_of, per_class, worst_groups
from proofmark.components.condition import Condition
from proofmark.components.reporting.evidence import save_evidence, write_samples
from proofmark.components.reporting.material import Material, Plan
from proofmark.components.reporting.report import write_report
from proofmark.components.reporting.result import Result
from proofmark.components.subject import Subject
from proofmark.conf.spec import Spec
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


@step("metrics")
def assess(run: Run, subject: Subject | None, conditions: list[Condition], kinds: tuple[str, ...]) -> None:
    """Save the evidence, and judge the requirements on these kinds of measurement."""
    result = run.result
    if subject is None:
        write_samples([], None, result.folder)
        return
    data, metrics = subject.data, run.spec.metrics or tuple(map(named, subject.problem.metrics))
    measured = bounded_by_members(save_evidence(conditions, subject, result.folder, metrics))
    result.subgroups = by_group(conditions, data, metrics, groups_of(data))
    result.worst_groups = worst_groups(result.subgroups)
    result.subgroups += by_output(conditions, data, metrics)
    asked = named("recall") in metrics or any(one.of_classes for one in run.spec.requirements)
    result.per_class = per_class(conditions, subject, asked)
    result.baseline = [one for one in measured if one.kind == "clean"]
    result.measurements = [one for one in measured if one.kind != "clean"]
    result.warnings += dict.fromkeys(f"{one.method}: {note}" for one in conditions for note in one.warnings)
    judged = [one for one in run.spec.requirements if run.spec.kinds_judged_by(one) & {"clean", *kinds}]
    result.requirements = [one.judge(result.figures) for one in judged] + result.requirements


@step("visualisation")
def visualise(run: Run, subject: Subject | None, conditions: list[Condition]) -> None:
    write_report(Material(run.result, plan_of(run.spec, run.result), subject, conditions))


def plan_of(spec: Spec, result: Result) -> Plan:
    """One spec serves every flow, and each runs and judges only its own part of it."""
    ran = {one.kind for one in result.measurements} | {one.family for one in result.selection}
    judged = {one.requirement for one in result.requirements}
    decided = {one.property_id for one in result.properties}
    unjudged = [one.describe() for one in spec.requirements if one.describe() not in judged]
    unjudged += [f"property {one.property_id}" for one in spec.properties if one.property_id not in decided]
    levels = [one.level for one in spec.requirements if "perturbation" not in spec.kinds_judged_by(one)]
    return Plan(
        spec.seed,
        spec.model,
        spec.constraints,
        spec.all_attacks if "attack" in ran else (),
        (spec.perturbations or ()) if "perturbation" in ran else (),
        spec.certificates if "certificate" in ran else (),
        list(filter(None, [*levels, *(one.eps for one in spec.train)])),
        unjudged,
    )
