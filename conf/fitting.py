"""The spec beside the model and the data: what it cannot ask of them, and what they fill in."""

from dataclasses import replace

from proofmark.components.assessment.metrics import GAP, metrics_of
from proofmark.components.assessment.outputs import output_groups
from proofmark.components.assessment.subgroups import BY_CLASS, classes_of, groups_of
from proofmark.components.data.dataset import Dataset
from proofmark.components.errors import InputError, suggest
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import bind
from proofmark.components.problems.classification import Classification
from proofmark.components.problems.problem import Problem
from proofmark.components.subject import Subject
from proofmark.conf.spec import Spec, bounds_study


def require_fit(spec: Spec, subject: Subject) -> None:
    """Refuse what can only be seen to be wrong once the model and the data are known."""
    spec.constraints.domain(subject.data)
    _require_metrics(spec, subject.problem)
    _require_measured(spec, subject.problem)
    _require_targets(spec, subject)


def _require_metrics(spec: Spec, problem: Problem) -> None:
    lacks_tolerance = getattr(problem, "tolerance", 0) is None and "accuracy" not in problem.metrics
    for metric in spec.metrics:
        if problem.kind not in metric.needs.problems:
            raise InputError(f"The metric '{metric.method}' is not for {problem.kind}.")
        if metric.method == "accuracy" and lacks_tolerance:
            raise InputError(f"For {problem.kind}, the metric 'accuracy' needs the spec's tolerance.")


def _require_measured(spec: Spec, problem: Problem) -> None:
    measured = metrics_of(problem, spec.all_attacks, spec.metrics)
    measured += ("abstention_rate",) * any(one.alpha for one in spec.certificates)
    measured += ("stable_pixels",) * bool(spec.certificates and problem.kind == "segmentation")
    for requirement in spec.requirements:
        by_class = requirement.of_classes and requirement.metric == BY_CLASS.get(problem.kind)
        of_study = any(bounds_study(requirement, one, measured) for one in spec.studies)
        if not (by_class or of_study or requirement.metric.removesuffix(GAP) in measured):
            raise InputError(
                f"The requirement '{requirement.describe()}' matches nothing. "
                f"The metrics are {', '.join(measured)}. List others under `metrics`."
            )


def _require_targets(spec: Spec, subject: Subject) -> None:
    if targets := [attack.target for attack in spec.all_attacks if attack.target is not None]:
        first = subject.data.batch(slice(1)).x
        classes = 0 if subject.problem.graded else subject.model.scores(first).shape[1]
        if max(targets) >= classes:
            raise InputError(
                f"An attack's target is class {max(targets)}, but the model has {classes} classes."
            )


def require_groups(spec: Spec, data: Dataset) -> None:
    """Refuse a requirement on a subgroup or class that the data does not have."""
    for requirement in spec.requirements:
        if not (requirement.by or requirement.group) or "study" in spec.kinds_judged_by(requirement):
            continue
        groups = [*(classes_of if requirement.of_classes else groups_of)(data), *output_groups(data)]
        if not any(requirement.is_about(one.by, one.values) for one in groups):
            alike = [" × ".join(one.values) for one in groups if requirement.divides_by(one.by)]
            cure = "`by` takes columns of data.groups, `class`, or a forecast's `horizon` or `channel`."
            hint = suggest(" × ".join(requirement.group), alike) if alike else cure
            raise InputError(f"The requirement '{requirement.describe()}' matches nothing. {hint}")


def fitted(spec: Spec, subject: Subject) -> Spec:
    """With the presets that suit this data as each perturbation's levels."""
    if not spec.perturbations:
        return spec
    scene = Scene(subject.data, spec.constraints)
    spelt_out = tuple(bind(one, subject, spec.seed, scene).perturbation for one in spec.perturbations)
    spec = spec.model_copy(update={"perturbations": spelt_out})
    if fault := next(spec.faults(), None):
        raise InputError(f"With the presets for this data, {fault}.")
    return spec


def recording(spec: Spec, subject: Subject) -> Subject:
    """The subject, whose per-sample table keeps every class's score if a metric or study reads them."""
    wanted = any(one.needs_scores for one in spec.metrics) or any(one.needs_scores for one in spec.studies)
    if wanted and isinstance(subject.problem, Classification):
        return replace(subject, problem=replace(subject.problem, keeps_scores=True))
    return subject
