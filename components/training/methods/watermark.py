"""Embedding a watermark."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, PositiveInt, ValidationInfo, field_validator

from proofmark.components.defences.key import Commitment, Key, KeyFile, TriggerCount
from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.settings import Number
from proofmark.components.studies.study import Cell, Outcome
from proofmark.components.training.trainer import Lesson, Trainer

if TYPE_CHECKING:
    from torch import Tensor, nn

    from proofmark.components.defences.watermark import Triggers
    from proofmark.components.training.course import Course, Trained
    from proofmark.components.training.session import Session, Step

_EMBEDDED = 0.95
_SAMPLES_PER_TRIGGER = 4


class WatermarkTraining(Trainer):
    """Mixes a secret key's triggers into every batch. With `eps`, the rest of the batch is attacked."""

    needs: ClassVar[Needs] = Needs("gradients", problems=("classification",))
    method: str = "watermark"
    key_file: KeyFile
    """A file that holds the secret key. Only its path is recorded."""
    commitment: Commitment | None = Field(None, validate_default=True)
    """The key's public hash. It is filled in, so that a saved spec or checkpoint never serves another key."""
    triggers: TriggerCount = 100
    steps: PositiveInt = 10
    """Attack steps for each batch."""
    learning_rate: Annotated[Number, Field(gt=0)] | None = 3e-3
    """Also from `model`: the rate for fine-tuning is too low to learn random labels."""

    @field_validator("commitment")
    @classmethod
    def _commit(cls, given: str | None, info: ValidationInfo) -> str | None:
        return given or (Key.read(info.data["key_file"]).commitment if "key_file" in info.data else None)

    def fit(self, network: nn.Module, course: Course) -> Trained:
        from proofmark.components.defences.watermark import matches_needed

        triggers, trained = self._triggers(course), super().fit(network, course)
        matches, needed = (
            _matches(trained.network, triggers),
            matches_needed(self.triggers, len(course.data.classes)),
        )
        if matches < max(needed, _EMBEDDED * self.triggers):
            trained.history.warnings.append(
                f"The model learnt only {matches} of {self.triggers} triggers, and a claim needs {needed}. "
                "Train for more epochs, or use a larger network."
            )
        commitment = self.commitment
        row: dict[str, Cell] = {
            "commitment": commitment,
            "triggers": self.triggers,
            "matches": matches,
            "needed": needed,
        }
        outcome = Outcome(method=self.method, name=f"{self.label}: embedding", tables={"Watermark": [row]})
        return trained._replace(files={"commitment.txt": f"{commitment}\n".encode()}, studies=(outcome,))

    def begin(self, session: Session) -> Lesson:
        x, y = (part.to(session.random.device) for part in self._triggers(session.course))

        def lesson(step: Step) -> Tensor:
            rows = session.draw(max(1, len(step.x) // _SAMPLES_PER_TRIGGER), len(x))
            return step.loss(
                step.forward(torch.cat([x[rows], self.inputs(step)])), torch.cat([y[rows], step.y])
            )

        return lesson

    def inputs(self, step: Step) -> Tensor:
        return step.attack(self.steps)

    def ready(self, session: Session) -> bool:
        triggers = self._triggers(session.course)
        return (
            _matches(session.network, triggers._replace(x=session.placed(triggers.x)))
            >= _EMBEDDED * self.triggers
        )

    def _triggers(self, course: Course) -> Triggers:
        from proofmark.components.defences.watermark import triggers_of

        key, data = Key.read(self.key_file, self.commitment), course.data
        return triggers_of(key, self.triggers, data.shape, len(data.classes), course.constraints.domain(data))


def _matches(network: nn.Module, triggers: Triggers) -> int:
    with torch.no_grad():
        return int(triggers.matched(torch.cat([*map(network.eval(), triggers.x.split(64))])).sum())
