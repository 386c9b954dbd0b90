"""What someone who took a marked model can do with it and with some unlabelled data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.data.dataset import Dataset
from proofmark.components.defences.detectors import Detector, Distance, Scores
from proofmark.components.defences.examples import in_memory, self_labelled
from proofmark.components.defences.fitting import fit_detectors
from proofmark.components.defences.key import Key
from proofmark.components.defences.watermark import Triggers, triggers_of
from proofmark.components.perturbations.draws import Draws
from proofmark.components.perturbations.methods.weights import Pruning, Quantisation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import weights_of
from proofmark.components.subject import Subject
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.course import Course
from proofmark.components.training.loop import copy_of, train
from proofmark.components.training.methods.vanilla import Vanilla
from proofmark.components.training.network import fresh_network
from proofmark.components.training.session import Session

_RATES = (3e-4, 3e-3, 1e-2)
_FALSE_ALARMS = 0.05
_FORGING_STEPS = 100


class _Thorough(Vanilla):
    """The labels are the marked model's answers, so the best epoch on them would be the one that changed least."""

    keeps_last: ClassVar[bool] = True


class Variant(NamedTuple):
    attack: str
    level: float | None
    scores: Scores


@dataclass(frozen=True)
class Thief:
    subject: Subject
    own: Dataset
    scene: Scene
    epochs: int
    seed: int

    def removals(self) -> Iterator[Variant]:
        """A model that gives only scores can only be distilled."""
        if self.has_weights:
            for rate in _RATES:
                yield Variant("fine_tuning", rate, self._trained(copy_of(self.subject.model.module()), rate))
            for change in (Pruning(), Quantisation()):
                yield from (
                    Variant(change.method, level, self._changed(change, level)) for level in change.presets
                )
        student = Architecture.named("mlp" if self.own.kind == "table" else "convnet").model_validate({})
        yield Variant(
            "distillation", None, self._trained(fresh_network(student, self._labelled, self.seed), 3e-3)
        )

    def evasions(self) -> Iterator[Variant]:
        """The model stays as it is, behind a wrapper that refuses or cleans queries that look like triggers."""
        model = self.subject.judge.outputs
        [detector] = fit_detectors(
            ["distance"], self.own, self.subject, None, _FALSE_ALARMS, self.seed
        ).values()
        assert isinstance(detector, Distance)
        yield Variant("detection", None, partial(_refusing, model, detector))
        yield Variant("purification", None, lambda x: model(self._valid(detector.projected(x))))

    def forgery(self, count: int) -> Triggers:
        """Labels of the thief's choice, and noise that a targeted attack has moved until the model gives them."""
        start = self._guess(0, count)
        if not self.has_weights:  # Without gradients, the model's own answers serve as the labels.
            return start._replace(y=self.subject.judge.outputs(start.x).argmax(1))
        problem, data = self.subject.problem, in_memory(self.own, *start)
        course = Course(data, problem, constraints=self.scene.constraints)
        session = Session(
            Vanilla(), self.subject.model.module(), course, data, torch.Generator().manual_seed(self.seed)
        )
        steps = (session.step(batch, self.scene.span / 4) for batch in data.batches())
        moved = [
            step.attack(_FORGING_STEPS, lambda logits, y: -problem.attack_loss(logits, y)) for step in steps
        ]
        return start._replace(x=torch.cat(moved).contiguous())

    def best_guess(self, count: int, keys: int) -> np.ndarray:
        """Which triggers match under the luckiest of some keys that the thief made up."""
        guesses = (self._guess(number, count) for number in range(keys))
        return max((one.matched(self.subject.judge.outputs(one.x)) for one in guesses), key=np.sum)

    @cached_property
    def has_weights(self) -> bool:
        return self.subject.model.has_gradients and any(
            True for _ in self.subject.model.module().parameters()
        )

    @cached_property
    def _labelled(self) -> Dataset:
        return self_labelled(self.subject, self.own)

    def _guess(self, number: int, count: int) -> Triggers:
        data, key = self.subject.data, Key(f"guess {self.seed} {number}".encode())
        return triggers_of(key, count, data.shape, len(data.classes), self.scene.domain)

    def _valid(self, x: Tensor) -> Tensor:
        domain = self.scene.domain
        x = x if domain.grid is None else torch.where(domain.grid == 1, x.round(), x)
        return x.clamp(*(torch.as_tensor(end).float() for end in (domain.lower, domain.upper)))

    def _trained(self, network: nn.Module, rate: float) -> Scores:
        course = Course(self._labelled, self.subject.problem, self.seed, self.subject.device)
        for weight in network.parameters():
            weight.requires_grad_(weight.is_floating_point())
        return train(_Thorough(epochs=self.epochs, learning_rate=rate), network, course).network

    def _changed(self, change: Pruning | Quantisation, level: float) -> Scores:
        network = copy_of(self.subject.model.module())
        for weight in weights_of(network):
            weight.copy_(change.apply(weight[None], level, Draws(0, "", 0, np.zeros(1)), self.scene)[0])
        return network


def _refusing(model: Scores, detector: Detector, x: Tensor) -> Tensor:
    outputs = model(x)
    return outputs.masked_fill(detector.alarm(x, outputs, model)[:, None] > 0, torch.nan)
