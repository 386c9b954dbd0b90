"""The one training loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from hashlib import sha256
from itertools import compress
from math import ceil, isfinite
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.allocator import keep_freed_memory
from proofmark.components.data.dataset import Batch
from proofmark.components.data.sampling import split
from proofmark.components.errors import InputError, Unsupported
from proofmark.components.progress import progress
from proofmark.components.training.augmentation import augmentation
from proofmark.components.training.checkpoint import Checkpoint, overwrite, state_of
from proofmark.components.training.course import Course, Trained
from proofmark.components.training.history import Epoch, History, Standing
from proofmark.components.training.session import Session
from proofmark.components.training.steering import Steering
from proofmark.components.training.trainer import AdversarialTrainer, Trainer

MAX_VALIDATION = 1000
FEWEST_EPOCHS, MOST_EPOCHS = 10, 100
_AVERAGING = 20
"""The averaged weights follow about the last twentieth of the steps so far."""


def train(trainer: Trainer, network: nn.Module, course: Course) -> Trained:
    """Train a copy of `network`, and keep the epoch whose averaged weights did best on held-out training data.

    Frozen weights stay as they are.
    """
    if not any(weight.requires_grad for weight in network.parameters()):
        raise Unsupported("The model has no dense or convolutional weights to train. Set train.architecture.")
    if trainer.label_smoothing and course.problem.kind != "classification":
        raise InputError(f"train.label_smoothing is for classification, and this is {course.problem.kind}.")
    keep_freed_memory()
    with _repeatable(course):
        return _Loop(trainer, network, course).run()


def standing(trainer: Trainer, network: nn.Module, course: Course) -> Standing:
    examiner = trainer.sibling("pgd", augment=(), label_smoothing=0)
    with _repeatable(course):
        return Standing.model_validate(_Loop(examiner, network, course).validate())


@contextmanager
def _repeatable(course: Course) -> Iterator[None]:
    """Dropout draws from torch's global generator, which belongs to the caller."""
    kernels = torch.backends.cudnn.flags(enabled=True, deterministic=True)
    with torch.random.fork_rng(devices=[] if course.device == "cpu" else None), kernels:
        torch.manual_seed(course.seed)
        yield


def _fastest_layout(network: nn.Module, x: Tensor) -> torch.memory_format:
    """Channels last, unless the network flattens its features with `view`, which fails on that."""
    try:
        with torch.no_grad():
            trial = copy_of(network).to(memory_format=torch.channels_last).eval()
            trial(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x)
    except RuntimeError:
        return torch.contiguous_format
    return torch.channels_last


class _Loop:
    def __init__(self, trainer: Trainer, network: nn.Module, course: Course) -> None:
        share = min(trainer.validation_share, MAX_VALIDATION / len(course.data))
        data, held_out = split(course.data, share, course.seed)
        self.validation = trainer.held_out(held_out)
        network = copy_of(network).to(course.device)
        layout = _fastest_layout(network, data.batch(slice(2)).x.to(course.device))
        network.to(memory_format=layout)
        self.trainer, self.course = trainer, course
        self.session = session = Session(
            trainer, network, course, data, torch.Generator(course.device), layout
        )
        self.averaged, self.kept = copy_of(network), copy_of(network)
        # A constant such as an attention mask's −inf would average to NaN.
        self.finite = [bool(one.isfinite().all()) for one in _floats(network)]
        # Columns and sensors may hold large offsets, beside which half precision loses a change entirely.
        may_halve = trainer.half_precision and data.kind == "image" and course.problem.kind != "regression"
        session.steering = Steering.choose(
            network, session.placed(data.batch(slice(trainer.batch_size)).x), may_halve
        )
        self.augment, self.lesson = augmentation(session), trainer.begin(session)
        self.batches = ceil(len(data) / trainer.batch_size)
        self.epochs = trainer.epochs or min(
            MOST_EPOCHS, max(FEWEST_EPOCHS, ceil(trainer.least_steps / self.batches))
        )
        self.rate = trainer.learning_rate or (3e-3 if trainer.architecture else 3e-4)
        weights = [*network.parameters(), *session.extras.to(course.device).parameters()]
        self.optimiser = torch.optim.AdamW(
            weights, self.rate, (trainer.momentum, 0.999), weight_decay=trainer.weight_decay, fused=True
        )

    def run(self) -> Trained:
        trainer, checkpoint = self.trainer, self._checkpoint()
        history = checkpoint.restore() or History(method=trainer.method)
        for epoch in history.epochs:
            self.course.on_epoch(trainer.label, epoch)
        with progress(f"{trainer.label} training", self.epochs * self.batches) as advance:
            advance(len(history.epochs) * self.batches)
            for number in range(len(history.epochs) + 1, self.epochs + 1):
                epoch = self._epoch(number, advance)
                if history.add(epoch, trainer.eps or 0.0):
                    overwrite(state_of(self.kept), state_of(self.averaged))
                checkpoint.save(history)
                self.course.on_epoch(trainer.label, epoch)
        history.conclude()
        return Trained(self.kept.cpu().to(memory_format=torch.contiguous_format).eval(), history)

    def _checkpoint(self) -> Checkpoint:
        folder, session = self.course.checkpoints, self.session
        name = sha256(f"{self.course.seed} {self.trainer.model_dump_json()}".encode()).hexdigest()[:16]
        networks = session.network, session.extras, self.averaged, self.kept
        return Checkpoint(folder and folder / f"{name}.pt", self.optimiser, *networks)

    def _epoch(self, number: int, advance: Callable[[float], None]) -> Epoch:
        """Every draw follows from the seed and the epoch's number, so a resumed run needs no random state."""
        started, session, warm_up = perf_counter(), self.session, self.trainer.warm_up
        order = np.random.default_rng([self.course.seed, number])
        torch.manual_seed(int(order.integers(2**63)))
        session.random.manual_seed(int(order.integers(2**63)))
        total, sums = self.epochs * self.batches, torch.zeros(2, device=self.course.device)
        # Even batches: a last one of a single sample would break batch norm.
        batches = np.array_split(order.permutation(len(session.data)), self.batches)
        for done, rows in enumerate(batches, (number - 1) * self.batches):
            risen = min(1.0, (done + 1) / max(1.0, warm_up * total))
            self.optimiser.param_groups[0]["lr"] = self.rate * min(risen, (1 - done / total) / (1 - warm_up))
            batch = self.augment(session.data.batch(rows), number)
            step = session.step(batch, risen * (self.trainer.eps or 0.0), done / total, number)
            sums[0] += self._update(self.lesson(step), done) * len(rows)
            sums[1] += step.perturbation
            advance(1)
        loss, perturbation = (sums / len(session.data)).tolist()
        found = self.validate()
        if self.trainer.keeps_last:
            found["ready"] = number == self.epochs
        if not isfinite(loss + found["validation_loss"]):
            raise InputError("Training diverged: the loss is not finite. Lower train.learning_rate.")
        seconds = perf_counter() - started
        return Epoch(
            epoch=number, eps=step.eps, loss=loss, perturbation=perturbation, seconds=seconds, **found
        )

    def _update(self, losses: Tensor, done: int) -> Tensor:
        loss = losses.mean()
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        with torch.no_grad():
            ours, theirs = (
                list(compress(_floats(network), self.finite))
                for network in (self.averaged, self.session.network)
            )
            torch._foreach_lerp_(ours, theirs, _AVERAGING / (done + _AVERAGING))
        return loss.detach()

    def validate(self) -> dict[str, Any]:
        """The averaged weights meet the same draws in every epoch, so that epochs differ only by their merit."""
        random = torch.Generator(self.course.device).manual_seed(self.course.seed)
        session = replace(self.session, network=self.averaged, random=random)
        parts = [_examined(session, batch) for batch in self.validation.batches(self.trainer.batch_size)]
        columns = {name: torch.cat([part[name] for part in parts]).detach() for name in parts[0]}
        found: dict[str, Any] = {"validation_accuracy": None, "ready": self.trainer.ready(session)}
        if "answer" in columns:
            found["collapsed"] = len(columns.pop("answer").unique()) == 1 < len(set(self.validation.y))
        return found | {name: float(values.double().mean()) for name, values in columns.items()}


def _examined(session: Session, batch: Batch) -> dict[str, Tensor]:
    trainer, problem = session.trainer, session.course.problem
    step = session.step(batch, trainer.eps or 0.0)
    outputs = trainer.examine(step)
    found = {"validation_loss": step.loss(outputs)}
    if problem.graded:
        return found
    seen = {"validation": outputs, "clean": step.forward(step.x)}
    if isinstance(trainer, AdversarialTrainer):
        seen["one_step"] = step.forward(step.attack(1))
    found |= {f"{name}_accuracy": problem.correct(values, step.y) for name, values in seen.items()}
    return found | {"answer": seen["clean"].argmax(1)}


def copy_of(network: nn.Module) -> nn.Module:
    """A plain copy of a TorchScript module has weights that are results, which no optimiser takes."""
    with torch.no_grad():
        copy = deepcopy(network)
    for own, original in zip(copy.parameters(), network.parameters(), strict=True):
        own.requires_grad_(original.requires_grad)
    return copy


def _floats(network: nn.Module) -> list[Tensor]:
    return [one for one in (*network.parameters(), *network.buffers()) if one.is_floating_point()]
