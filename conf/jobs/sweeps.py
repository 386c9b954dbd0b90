"""Attacks, perturbations and certificates over a range of samples.

Where the ranges begin and end follows from the model, the data and the method, never from the workers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import ceil, prod
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from onnx import ModelProto

from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.sweep import AttackSweep, cpu_batch, largest_batch, seed_at
from proofmark.components.condition import Condition
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import sweep_perturbation
from proofmark.components.registry import by_name
from proofmark.components.shards.joining import ExampleRoom
from proofmark.components.shards.packing import Files, conditions_from_files, conditions_to_files
from proofmark.components.subject import Subject
from proofmark.components.verification.certificates import certify_rows, setting_for
from proofmark.components.verification.questions import Certificate, Question
from proofmark.conf.jobs.job import Desk, Job

LARGE_GRAPH_BYTES = 2**20
"""About 250,000 weights. Bounds on a smaller network leave a GPU idle."""
_SOLVERS = ("mip", "star", "input_split")
_PERTURBATION_SHARDS, _FEWEST_PERTURBED = 16, 256
_CERTIFICATE_SHARDS = 64


class Shard(Job):
    """A method on the samples from row `start` up to `stop` of the input `subject`."""

    start: int
    stop: int

    @classmethod
    def cut(cls, subject: Subject, size: int, **fields: Any) -> list[Self]:
        count = len(subject.data)
        return [cls(start=start, stop=min(start + size, count), **fields) for start in range(0, count, size)]

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def label(self) -> str:
        return f"{self.title}, samples {self.start + 1} to {self.stop}"

    @property
    def weight(self) -> int:
        return self.stop - self.start

    def sweep(self, desk: Desk, subject: Subject) -> list[Condition]:
        raise NotImplementedError

    def run(self, desk: Desk, checkpoints: Path) -> list[Condition]:
        subject = desk.inputs["subject"]
        with torch.random.fork_rng(devices=[]):  # A random torch model draws from it.
            torch.default_generator.manual_seed(seed_at(desk.spec.seed, self.start))
            return self.sweep(desk, subject)

    def to_files(self, result: list[Condition]) -> Files:
        return conditions_to_files(result)

    def from_files(self, files: Files) -> list[Condition]:
        return conditions_from_files(files)

    def _part(self, subject: Subject) -> Subject:
        return replace(subject, data=subject.data.subset(slice(self.start, self.stop)))


class AttackShard(Shard):
    attack: Annotated[Attack, by_name(Attack)]
    cpu_batch: int

    @classmethod
    def of(cls, attack: Attack, subject: Subject, for_gpu: bool) -> list[Self]:
        """A GPU's larger shards are whole numbers of a CPU's batches, so a CPU gets the same from both."""
        batch = cpu_batch(attack, subject)
        size = batch * (largest_batch(subject) // batch if for_gpu else 1)
        return cls.cut(subject, size, attack=attack, cpu_batch=batch)

    @property
    def title(self) -> str:
        return f"{self.attack.method} {self.attack.norm}"

    def suits_gpu(self, desk: Desk) -> bool:
        return desk.inputs["subject"].model.has_gradients

    def sweep(self, desk: Desk, subject: Subject) -> list[Condition]:
        def prepare() -> AttackSweep:
            return AttackSweep(self.attack, subject, _scene(desk).domain, desk.spec.seed)

        return desk.prepared("method", self.attack, prepare).run(range(self.start, self.stop), self.cpu_batch)

    def trim(self, desk: Desk, result: list[Condition]) -> bool:
        if self.start == 0:  # The same attack may be listed twice.
            desk.prepared("examples", None, ExampleRoom)
        return desk.prepared("examples", self.attack, ExampleRoom).trim(result)


class PerturbationShard(Shard):
    perturbation: Annotated[Perturbation, by_name(Perturbation)]

    @classmethod
    def of(cls, perturbation: Perturbation, subject: Subject) -> list[Self]:
        """Weights are disturbed once for all samples."""
        count, batch = len(subject.data), largest_batch(subject)
        size = batch * ceil(max(_FEWEST_PERTURBED, count / _PERTURBATION_SHARDS) / batch)
        size = count if isinstance(perturbation, WeightPerturbation) else size
        return cls.cut(subject, size, perturbation=perturbation)

    @property
    def title(self) -> str:
        return self.perturbation.label

    def sweep(self, desk: Desk, subject: Subject) -> list[Condition]:
        return sweep_perturbation(self.perturbation, self._part(subject), desk.spec.seed, _scene(desk))


class CertificateShard(Shard):
    question: Certificate

    @classmethod
    def of(cls, question: Certificate, subject: Subject) -> list[Self]:
        """A Lipschitz constant is found once for all samples."""
        count, verifier = len(subject.data), question.verifier
        by_sample = verifier.decides_properties or verifier.probabilistic
        most = min(max(2**16 // prod(subject.data.shape), 64), 1024)  # Small samples are screened together.
        size = min(most, ceil(count / _CERTIFICATE_SHARDS)) if by_sample else count
        return cls.cut(subject, size, question=question)

    @property
    def title(self) -> str:
        return f"{self.question.method} {self.question.norm}"

    def suits_gpu(self, desk: Desk) -> bool:
        if self.question.verifier.probabilistic:
            return True
        return bounds_suit_gpu(self.question, desk, desk.inputs["subject"].model.graph)

    def sweep(self, desk: Desk, subject: Subject) -> list[Condition]:
        question, domain = self.question, _scene(desk).domain
        if not question.verifier.decides_properties:
            return question.certify(self._part(subject), domain, desk.spec.seed)
        setting = desk.prepared("method", question, lambda: setting_for(question, subject, domain))
        return certify_rows(question, setting, slice(self.start, self.stop))


def _scene(desk: Desk) -> Scene:
    """Of the whole data, whatever the shard."""
    return desk.prepared("scene", None, lambda: Scene(desk.inputs["subject"].data, desk.spec.constraints))


def bounds_suit_gpu(question: Question, desk: Desk, graph: Callable[[], ModelProto]) -> bool:
    if question.method in _SOLVERS or not question.verifier.decides_properties:
        return False
    return desk.prepared("graph bytes", None, lambda: graph().ByteSize()) >= LARGE_GRAPH_BYTES
