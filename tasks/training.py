"""The steps that make a model stronger."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from shutil import copytree, ignore_patterns

from prefect import get_run_logger

from proofmark.components.errors import InputError, Outage
from proofmark.components.training.trainer import Trainer
from proofmark.conf.jobs.training import RECORD_FILE, TrainingJob, TrainingRecord, plain_name
from proofmark.conf.training import Materials, start
from proofmark.tasks.dispatch import run_job
from proofmark.tasks.intake import check_format, load_model, prepare_data, select_methods
from proofmark.tasks.run import Run
from proofmark.tasks.step import step
from proofmark.tasks.tracking import needing_mlflow


def gather_materials(
    run: Run, trust_code: bool, model: object, data: object, train_data: object
) -> Materials:
    """Open the data, and refuse what cannot be trained or measured before any training starts."""
    spec, settings = run.spec, run.spec.train[0].data
    if train_data is None and not settings.path:
        raise InputError("There is no training data. Set train.data.path.")
    source = None if all(one.architecture for one in spec.train) else load_model(run, trust_code, model)
    training = prepare_data(run, settings, source, train_data, role="training_data")
    if training.labels == "none":
        raise InputError("The training data has no labels. For a table, set train.data.target.")
    test = prepare_data(run, spec.data, source, data, like=training)
    materials = Materials(source, training, test if source is None else check_format(run, source, test).data)
    if materials.warning:
        run.warn(materials.warning)
    spec.require_groups(materials.test)
    for trainer in spec.train:
        for other in trainer.other_data:
            prepare_data(run, other, source, like=training, role="training_data")
        subject = start(spec, trainer, materials)[0]
        select_methods(run, subject, [trainer, *trainer.augment])
        select_methods(run, replace(subject, data=materials.test), [*spec.sweeps, *spec.study_methods])
    for trainer in spec.train:
        _set_status(run, trainer, "started")
    return materials


@step("training", "training: {trainer.label}")
def train_model(run: Run, trainer: Trainer, materials: Materials, folder: Path) -> TrainingRecord:
    """Trains and exports into `folder`."""

    spec, own = run.spec, trainer in run.spec.train
    job = TrainingJob(
        trainer=trainer, for_torch=own and "torch" in spec.exports, alone=own and len(spec.train) == 1
    )
    _set_status(run, trainer, "in progress")
    made = run_job(run, job, source=materials.source, training=materials.training, test=materials.test)
    _set_status(run, trainer, "done")
    copytree(made, folder, ignore=ignore_patterns(RECORD_FILE), dirs_exist_ok=True)
    return TrainingRecord.model_validate_json((made / RECORD_FILE).read_bytes())


def _set_status(run: Run, trainer: Trainer, status: str) -> None:
    get_run_logger().info("Training %s: %s.", trainer.label, status)
    with suppress(Outage), needing_mlflow():  # Training goes on while MLflow is down.
        run.tracker.client.set_tag(
            run.tracker.run_id, f"proofmark.training.{plain_name(trainer.label)}", status
        )
