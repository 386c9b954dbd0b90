"""One trainer's whole job, from the data to the exported files."""

import re
from pathlib import Path

from pydantic import BaseModel

from proofmark.components.intake.forecasts import in_forecast_shape
from proofmark.components.plugins import answering_for
from proofmark.components.studies.study import Outcome
from proofmark.components.training.course import Course
from proofmark.components.training.export import export_network
from proofmark.components.training.history import Epoch, History
from proofmark.components.training.loop import standing
from proofmark.conf.intake import data_of
from proofmark.conf.jobs.job import Desk, FolderJob
from proofmark.conf.trainers import NamedTrainer
from proofmark.conf.training import Materials, start

RECORD_FILE = "training.json"
_NOT_CURVES = {"epoch", "collapsed", "ready"}


class TrainingRecord(BaseModel):
    history: History
    studies: tuple[Outcome, ...] = ()


class TrainingJob(FolderJob):
    trainer: NamedTrainer
    for_torch: bool
    alone: bool
    """Whether it is the spec's only method, whose curves then need no name."""

    @property
    def label(self) -> str:
        return f"training: {self.trainer.label}"

    def write(self, desk: Desk, out: Path, checkpoints: Path) -> None:
        spec, trainer, materials = desk.spec, self.trainer, Materials(**desk.inputs)
        subject, fresh = start(spec, trainer, materials)
        others = (data_of(spec, one, materials.source, like=subject.data) for one in trainer.other_data)
        course = Course(
            data=subject.data,
            problem=subject.problem,
            seed=spec.seed,
            device=subject.device,
            constraints=spec.constraints,
            other_data=tuple(others),
            fresh=fresh,
            checkpoints=checkpoints,
            on_epoch=lambda label, epoch: desk.log_metrics(self._curves(label, epoch), epoch.epoch),
        )
        with answering_for(trainer):
            trained = trainer.fit(fresh(spec.seed), course)
            if trainer.eps and trainer.hardens_at_eps and not self.alone:
                trained.history.standing = standing(trainer, trained.network, course)
        export_network(in_forecast_shape(trained.network, subject.data), materials.test, out, self.for_torch)
        for name, content in trained.files.items():
            (out / name).write_bytes(content)
        record = TrainingRecord(history=trained.history, studies=tuple(trained.studies))
        (out / RECORD_FILE).write_text(record.model_dump_json(), encoding="utf-8")

    def _curves(self, label: str, epoch: Epoch) -> dict[str, float | None]:
        named = "" if self.alone and label == self.trainer.label else f"{plain_name(label)}/"
        return {
            f"train/{named}{name}": value for name, value in epoch.model_dump(exclude=_NOT_CURVES).items()
        }


def plain_name(label: str) -> str:
    """Safe as a folder's name and as a part of MLflow's keys."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", label)
