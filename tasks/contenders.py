"""Closing the loop: the models before and after, measured under the same conditions."""

from copy import copy
from pathlib import Path
from typing import NamedTuple

from proofmark.components.comparison.difference import Difference
from proofmark.components.comparison.paired import differences
from proofmark.components.condition import Condition
from proofmark.components.errors import InputError
from proofmark.components.intake.mistakes import OTHER_PREPARATION
from proofmark.components.reporting.result import Result
from proofmark.components.subject import Subject
from proofmark.components.training.export import MODEL_FILE
from proofmark.components.training.improvement import Contender, Improvement
from proofmark.components.training.trainer import Trainer
from proofmark.conf.intake import for_own_model
from proofmark.conf.jobs.training import plain_name
from proofmark.conf.training import Materials
from proofmark.tasks.audit import check_soundness, count_counterexamples
from proofmark.tasks.intake import check_format, load_model, open_file, prepare_data, select_methods
from proofmark.tasks.reporting import assess
from proofmark.tasks.run import Run
from proofmark.tasks.step import step
from proofmark.tasks.studies import Intake, study_all
from proofmark.tasks.sweeps import sweep_all
from proofmark.tasks.training import train_model
from proofmark.tasks.verification import verify_samples

_OF_THE_RUN = {"format", "flow", "name", "mlflow_run_id", "started", "inputs", "selection", "folder"}
"""The fields of a result that are not about one model."""


class Entry(NamedTuple):
    """One model, with its own result in its own folder."""

    name: str
    run: Run
    subject: Subject
    conditions: list[Condition]
    eps: float = 0.0


def train_and_measure(run: Run, trainer: Trainer, materials: Materials, trust_code: bool) -> Entry:
    """The evaluation is of the exported file, which is what the user will ship."""
    own = _aside(run, trainer.label)
    result, record = own.result, train_model(run, trainer, materials, own.result.folder)
    result.training, result.studies, result.model_file = record.history, list(record.studies), MODEL_FILE
    result.warnings += record.history.warnings
    spec = for_own_model(run.spec, materials.test)
    model = spec.model.model_copy(update={"path": result.folder / MODEL_FILE})
    own.spec = spec.model_copy(update={"model": model})
    source = open_file(own, model)
    subject = check_format(own, source, materials.test)
    assert result.findings is not None
    # We prepared its inputs ourselves, so it is chance if a weak model does better on others.
    result.findings.warnings = [one for one in result.findings.warnings if OTHER_PREPARATION not in one]
    conditions, kinds = sweep_all(own, subject), ["attack", "perturbation"]
    if trainer in run.spec.train:
        conditions = study_all(own, Intake(own, source, subject, trust_code, None), conditions)
        kinds.append("study")
    if trainer.certifies:
        select_methods(own, subject, spec.verifiers)
        conditions += [
            one for question in spec.certificates for one in verify_samples(own, subject, question)
        ]
        conditions = count_counterexamples(own, subject, conditions)
    # A model without certificates must not win by escaping the requirements that another is held to.
    if any(one.certifies for one in run.spec.train):
        kinds.append("certificate")
    assess(own, subject, conditions, tuple(kinds))
    if trainer.certifies:
        check_soundness(own, conditions)
    return Entry(trainer.label, own, subject, conditions, (trainer.eps or 0.0) * trainer.hardens_at_eps)


def measure_before(
    run: Run, materials: Materials, entries: list[Entry], trust_code: bool, model: object, data: object
) -> Entry | None:
    """The spec's model or, without one, the first method's architecture trained plainly."""
    if model is not None or run.spec.has_model:
        try:
            return _measure_given(run, materials, trust_code, model, data)
        except InputError as error:
            run.result.warnings.append(f"The spec's model could not be measured for comparison. {error}")
    plain = [entry for entry, one in zip(entries, run.spec.train, strict=True) if _is_plain(one)]
    if plain:
        return plain[0] if len(entries) > 1 else None
    if run.spec.train[0].architecture is None:
        return None
    twin = run.spec.train[0].sibling("vanilla", name="before", augment=(), label_smoothing=0, eps=None)
    return train_and_measure(run, twin, materials, trust_code)


def _is_plain(trainer: Trainer) -> bool:
    return trainer.method == "vanilla" and not trainer.augment and not trainer.label_smoothing


def _measure_given(run: Run, materials: Materials, trust_code: bool, model: object, data: object) -> Entry:
    source, test = materials.source, materials.test
    if source is None:
        source = load_model(run, trust_code, model)
        test = prepare_data(run, run.spec.data, source, data)
        if (test.shape, test.input_range) != (materials.test.shape, materials.test.input_range):
            raise InputError("It takes inputs of another shape or range than the trained model does.")
    own = _aside(run, "before")
    subject = check_format(own, source, test)
    select_methods(own, subject, own.spec.sweeps)
    conditions = sweep_all(own, subject)
    assess(own, subject, conditions, ("attack", "perturbation"))
    return Entry("before", own, subject, conditions)


def _aside(run: Run, name: str) -> Run:
    """The same run, with a result and a folder for one model."""
    models = run.result.folder / "models"
    models.mkdir(exist_ok=True)
    folder = models / f"{len(list(models.iterdir())) + 1}-{plain_name(name)}"
    folder.mkdir()
    own = copy(run)
    shared = {key: getattr(run.result, key) for key in _OF_THE_RUN}
    own.result = Result.model_validate(shared | {"folder": folder})
    return own


@step("before and after")
def conclude(run: Run, before: Entry | None, entries: list[Entry]) -> Entry:
    """Compare the models, and make the run's own result and top folder those of the best."""
    after = [entry for entry in entries if entry is not before]
    chosen = max(after, key=_merit)
    contenders = [_contender(run, entry, before, chosen) for entry in after]
    run.result.improvement = Improvement(
        before=before and _contender(run, before, None, chosen), after=contenders, chosen=chosen.name
    )
    found, warnings = chosen.run.result, run.result.warnings
    for key in Result.model_fields.keys() - _OF_THE_RUN - {"improvement"}:
        setattr(run.result, key, getattr(found, key))
    run.result.inputs += [one for one in found.inputs if one not in run.result.inputs]
    run.result.selection += [one for one in found.selection if one not in run.result.selection]
    run.result.warnings = warnings + found.warnings
    for entry in after:
        assert entry.run.result.training is not None
        if entry is not chosen:
            run.result.warnings += [f"{entry.name}: {one}" for one in entry.run.result.training.warnings]
    run.spec = run.spec.model_copy(update={"perturbations": chosen.run.spec.perturbations})
    _move_up(found.folder, run.result.folder)
    return chosen


def _merit(entry: Entry) -> tuple[bool, bool, float, float, float]:
    """The test figures count only through the requirements, so that choosing does not flatter them."""
    result = entry.run.result
    assert result.training is not None
    kept = result.training.kept
    return (
        not kept.collapsed,
        result.passed,
        entry.eps,
        kept.validation_accuracy or 0.0,
        -kept.validation_loss,
    )


def _contender(run: Run, entry: Entry, before: Entry | None, chosen: Entry) -> Contender:
    result = entry.run.result
    return Contender(
        name=entry.name,
        figures=[*result.baseline, *result.measurements],
        folder="." if entry is chosen else result.folder.relative_to(run.result.folder).as_posix(),
        training=result.training,
        # A requirement that was not measured on this model is not met by it.
        meets=result.passed and len(result.requirements) >= len(chosen.run.result.requirements),
        changes=[] if before is None else _changes(run, before.run.result, result),
    )


def _changes(run: Run, before: Result, after: Result) -> list[Difference]:
    first, second = ([*one.baseline, *one.measurements] for one in (before, after))
    return differences(before.folder, first, after.folder, second, metrics=run.spec.metrics)


def _move_up(folder: Path, top: Path) -> None:
    for path in list(folder.iterdir()):
        path.rename(top / path.name)
    folder.rmdir()
    if not any(folder.parent.iterdir()):
        folder.parent.rmdir()
