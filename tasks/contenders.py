"""Closing the loop: the models before and after, measured under the same conditions."""

from copy import copy
from typing import NamedTuple

from proofmark.components.condition import Condition
from proofmark.components.errors import InputError
from proofmark.components.intake.mistakes import OTHER_PREPARATION
from proofmark.components.reporting.result import Result
from proofmark.components.subject import Subject
from proofmark.components.training.export import MODEL_FILE
from proofmark.components.training.trainer import Trainer
from proofmark.conf.intake import for_own_model
from proofmark.conf.jobs.training import plain_name
from proofmark.conf.training import Materials
from proofmark.tasks.bracket import check_soundness, count_counterexamples
from proofmark.tasks.intake import check_format, load_model, open_file, prepare_data, select_methods
from proofmark.tasks.reporting import assess
from proofmark.tasks.run import Run
from proofmark.tasks.studies import Intake, study_all
from proofmark.tasks.sweeps import sweep_all
from proofmark.tasks.training import train_model
from proofmark.tasks.verification import verify_samples

OF_THE_RUN = {"format", "flow", "name", "mlflow_run_id", "started", "inputs", "selection", "folder"}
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
    shared = {key: getattr(run.result, key) for key in OF_THE_RUN}
    own.result = Result.model_validate(shared | {"folder": folder})
    return own
