"""Disturbed copies of samples, for a detector to learn from and to be tried on."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from proofmark.components.attacks.region import unit
from proofmark.components.constraints import Constraints
from proofmark.components.data.dataset import Batch, Dataset
from proofmark.components.settings import Norm
from proofmark.components.subject import Subject
from proofmark.components.threat import Threat
from proofmark.components.training.course import Course
from proofmark.components.training.methods.vanilla import Vanilla
from proofmark.components.training.session import Session

_STEPS = {"fgsm": 1, "pgd": 10}


def in_memory(like: Dataset, x: Tensor, y: Tensor) -> Dataset:
    """These samples as a data set of their own, with no groups or times."""
    return Dataset(
        like.kind,
        like.shape,
        np.arange(len(x)),
        y.numpy(),
        x.numpy().__getitem__,
        like.input_range,
        like.classes,
        like.features,
    )


def outputs_of(subject: Subject, data: Dataset) -> Tensor:
    return torch.cat([subject.judge.outputs(batch.x) for batch in data.batches()])


def self_labelled(subject: Subject, data: Dataset) -> Dataset:
    """With the model's own answers as the targets."""
    outputs = outputs_of(subject, data)
    y = outputs if subject.problem.graded else outputs.argmax(1)
    return replace(data, y=y.numpy(), classes=subject.data.classes)


@dataclass(frozen=True)
class Disturber:
    subject: Subject
    constraints: Constraints
    norm: Norm
    eps: float
    seed: int

    @property
    def threat(self) -> Threat:
        return Threat(self.norm, self.eps, self.constraints.domain(self.subject.data))

    @property
    def attacks(self) -> tuple[str, ...]:
        """These climb to their last step. An attack that stops at its first success is easier to detect."""
        return tuple(_STEPS) if self.subject.model.has_gradients else ()

    def copies(self, kind: str, data: Dataset) -> Tensor:
        """Of every sample, by one of `attacks`, or by `gaussian` or `uniform` noise of the budget's size."""
        threat, random = self.threat, torch.Generator().manual_seed(self.seed)
        make = self._attacked if kind in _STEPS else self._noisy
        return torch.cat([threat.realise(batch.x, make(kind, batch, random)) for batch in data.batches(256)])

    def _attacked(self, kind: str, batch: Batch, random: torch.Generator) -> Tensor:
        subject = self.subject
        course = Course(subject.data, subject.problem, constraints=self.constraints)
        session = Session(Vanilla(norm=self.norm), subject.model.module(), course, subject.data, random)
        return session.step(batch, self.eps).attack(_STEPS[kind]).contiguous()

    def _noisy(self, kind: str, batch: Batch, random: torch.Generator) -> Tensor:
        noise, scale = torch.empty_like(batch.x), self.threat.domain.scale
        noise = (
            noise.normal_(generator=random) if kind == "gaussian" else noise.uniform_(-1, 1, generator=random)
        )
        noise = noise if self.norm == "linf" else unit(noise, self.norm)
        return batch.x + self.eps * noise * (1.0 if scale is None else scale)
