"""One trainer's whole job, from the spec to the exported files."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from torch import nn

from proofmark.components.data.dataset import Dataset
from proofmark.components.models.load import Source
from proofmark.components.plugins import answering_for
from proofmark.components.studies.study import Outcome
from proofmark.components.subject import Subject
from proofmark.components.training.course import Course
from proofmark.components.training.export import export_network
from proofmark.components.training.history import Epoch, History
from proofmark.components.training.leakage import shared_samples
from proofmark.components.training.network import fresh_network
from proofmark.components.training.trainer import Trainer
from proofmark.conf.intake import data_of, start_of, subject_of
from proofmark.conf.spec import Spec

RECORD_FILE = "training.json"
_LEAST_LEFT = 0.1
"""The share of the training data that must remain for the test samples to be taken out of it."""


class TrainingRecord(BaseModel):
    history: History
    studies: tuple[Outcome, ...] = ()


@dataclass(frozen=True)
class Materials:
    source: Source | None
    """The spec's model, if a trainer starts from it."""
    training: Dataset
    test: Dataset
    note: str | None = None
    tested_on_training_data: bool = False

    @classmethod
    def of(cls, source: Source | None, training: Dataset, test: Dataset) -> "Materials":
        shared = shared_samples(training, test)
        if not shared.any():
            return cls(source, training, test)
        if 1 - shared.mean() >= _LEAST_LEFT:
            note = f"{shared.sum():,} training samples are also in `data`, and were left out of training."
            return cls(source, training.subset(~shared), test, note)
        note = (
            "The model is measured on samples that it was trained on, so the figures say nothing of new data. "
            "Give `data` and `train.data` the two sides of a `split`."
        )
        return cls(source, training, test, note, tested_on_training_data=True)


def start(spec: Spec, trainer: Trainer, materials: Materials) -> tuple[Subject, Callable[[int], nn.Module]]:
    """The training data with the model to start from, and what makes that network for a seed."""
    architecture, data = trainer.architecture, materials.training
    if architecture is not None:
        return start_of(spec, architecture, data)[0], lambda seed: fresh_network(architecture, data, seed)
    assert materials.source is not None
    subject, _ = subject_of(spec, materials.source, data)
    return subject, lambda _: deepcopy(subject.model.module()).requires_grad_()


def train_into(
    folder: Path,
    spec: Spec,
    trainer: Trainer,
    materials: Materials,
    checkpoints: Path | None,
    on_epoch: Callable[[str, Epoch], None],
) -> None:
    subject, fresh = start(spec, trainer, materials)
    course = Course(
        data=subject.data,
        problem=subject.problem,
        seed=spec.seed,
        device=subject.device,
        constraints=spec.constraints,
        other_data=tuple(
            data_of(spec, one, materials.source, like=subject.data) for one in trainer.other_data
        ),
        fresh=fresh,
        checkpoints=checkpoints,
        on_epoch=on_epoch,
    )
    with answering_for(trainer):
        trained = trainer.fit(fresh(spec.seed), course)
    export_network(trained.network, materials.test, folder, "torch" in spec.exports and trainer in spec.train)
    for name, content in trained.files.items():
        (folder / name).write_bytes(content)
    record = TrainingRecord(history=trained.history, studies=trained.studies)
    (folder / RECORD_FILE).write_text(record.model_dump_json(), encoding="utf-8")
