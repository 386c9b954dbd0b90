"""The steps that make a model stronger."""

from contextlib import suppress
from pathlib import Path
from shutil import copytree, ignore_patterns

from prefect import get_run_logger

from proofmark.components.errors import Outage
from proofmark.components.training.trainer import Trainer
from proofmark.conf.admission import admit_training
from proofmark.conf.jobs.training import RECORD_FILE, TrainingJob, TrainingRecord, plain_name
from proofmark.conf.training import Materials, training_settings
from proofmark.tasks.dispatch import run_job
from proofmark.tasks.intake import check_format, load_model, prepare_data, record_selection
from proofmark.tasks.run import Run
from proofmark.tasks.step import step
from proofmark.tasks.tracking import needing_mlflow


def gather_materials(
    run: Run, trust_code: bool, model: object, data: object, train_data: object
) -> Materials:
    """Open the data, and refuse what cannot be trained or measured before any training starts."""
    spec, settings = run.spec, training_settings(run.spec, train_data)
    source = None if spec.trains_from_scratch else load_model(run, trust_code, model)
    training = prepare_data(run, settings, source, train_data, role="training_data")
    test = prepare_data(run, spec.data, source, data, like=training)
    materials = Materials(source, training, test if source is None else check_format(run, source, test).data)
    select_trainers(run, materials)
    if materials.warning:
        run.warn(materials.warning)
    for trainer in spec.train:
        for other in trainer.other_data:
            prepare_data(run, other, source, like=training, role="training_data")
        _set_status(run, trainer, "started")
    return materials


@step("method selection")
def select_trainers(run: Run, materials: Materials) -> None:
    record_selection(run, admit_training(run.spec, materials))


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
