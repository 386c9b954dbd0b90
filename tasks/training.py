"""The steps that make a model stronger."""

from dataclasses import replace
from pathlib import Path

from prefect import get_run_logger

from proofmark.components.errors import InputError
from proofmark.components.training.history import Epoch
from proofmark.components.training.trainer import Trainer
from proofmark.conf.training import RECORD_FILE, Materials, TrainingRecord, start, train_into
from proofmark.tasks.intake import check_format, load_model, prepare_data, select_methods
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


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
    materials = Materials.of(
        source, training, test if source is None else check_format(run, source, test).data
    )
    run.result.warnings += [materials.note] if materials.note else []
    spec.require_groups(materials.test)
    for trainer in spec.train:
        for other in trainer.other_data:
            prepare_data(run, other, source, like=training, role="training_data")
        subject = start(spec, trainer, materials)[0]
        select_methods(run, subject, [trainer, *trainer.augment])
        select_methods(run, replace(subject, data=materials.test), [*spec.sweeps, *spec.study_methods])
    return materials


@step("training", "training: {trainer.label}")
def train_model(run: Run, trainer: Trainer, materials: Materials, folder: Path) -> TrainingRecord:
    """Trains and exports into `folder`."""

    def log(label: str, epoch: Epoch) -> None:
        alone = len(run.spec.train) == 1 and label == run.spec.train[0].label
        prefix = "train" if alone else f"train/{label.replace('/', '_').replace('.', '_')}"
        values = epoch.model_dump(exclude={"epoch", "collapsed", "ready"})
        run.tracker.log_metrics({f"{prefix}/{name}": value for name, value in values.items()}, epoch.epoch)
        get_run_logger().info("%s, epoch %d: loss %.4g", label, epoch.epoch, epoch.loss)

    train_into(folder, run.spec, trainer, materials, None, log)
    record = TrainingRecord.model_validate_json((folder / RECORD_FILE).read_bytes())
    (folder / RECORD_FILE).unlink()
    return record
