"""The one training loop."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from math import ceil, inf, isfinite
from time import perf_counter

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.allocator import keep_freed_memory
from proofmark.components.attacks.region import Region
from proofmark.components.data.dataset import Batch, Dataset
from proofmark.components.data.sampling import split
from proofmark.components.errors import InputError, Unsupported
from proofmark.components.problems.problem import Problem
from proofmark.components.progress import progress
from proofmark.components.threat import size
from proofmark.components.training.history import Epoch, History
from proofmark.components.training.trainer import Trainer

WARM_UP = 0.3
"""The share of the steps over which the budget and the learning rate rise."""
MAX_VALIDATION = 1000


@dataclass
class Session:
    """One network under one trainer."""

    trainer: Trainer
    network: nn.Module
    problem: Problem
    input_range: tuple[float, float] | None
    random: torch.Generator

    def inputs(self, batch: Batch, eps: float) -> tuple[Tensor, Tensor, Tensor]:
        """The batch as it is, as the trainer makes it, and its targets."""
        x, y = batch.x.to(self.random.device), batch.y.to(self.random.device)
        if x.ndim == 4:
            x = x.contiguous(memory_format=torch.channels_last)
        region = Region.around(x, self.trainer.norm, eps, *(self.input_range or (-inf, inf)))
        return x, self.trainer.inputs(self.network.eval(), self.problem, region, y, self.random), y

    def step(self, batch: Batch, eps: float, optimiser: torch.optim.Optimizer) -> tuple[float, float]:
        """One update. Returns the batch's summed loss and summed perturbation size."""
        x, made, y = self.inputs(batch, eps)
        losses = self.problem.loss(self.network.train()(made), y)
        optimiser.zero_grad()
        losses.mean().backward()
        optimiser.step()
        total = float(losses.detach().sum())
        if not isfinite(total):
            raise InputError("Training diverged: the loss is not finite. Lower train.learning_rate.")
        return total, float(size(made - x, self.trainer.norm).sum())

    def validate(self, data: Dataset) -> tuple[Tensor, Tensor]:
        """The outputs under the trainer's own attack at the full budget, and the targets."""
        outputs = []
        for batch in data.batches(self.trainer.batch_size):
            _, made, _ = self.inputs(batch, self.trainer.eps or 0.0)
            with torch.no_grad():
                outputs.append(self.network(made).cpu())
        return torch.cat(outputs), torch.tensor(data.y)


def train(
    trainer: Trainer,
    network: nn.Module,
    data: Dataset,
    problem: Problem,
    *,
    seed: int,
    device: str = "cpu",
    on_epoch: Callable[[Epoch], None] = lambda _: None,
) -> tuple[nn.Module, History]:
    """Train a copy of `network`, and return the epoch that did best on held-out training data."""
    if not any(True for _ in network.parameters()):
        raise Unsupported("The model has no dense or convolutional weights to train. Set train.architecture.")
    keep_freed_memory()
    data, validation = split(data, min(trainer.validation_share, MAX_VALIDATION / len(data)), seed)
    network = deepcopy(network).requires_grad_().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    session = Session(trainer, network, problem, data.input_range, torch.Generator(device).manual_seed(seed))
    history, best = History(method=trainer.method), (-inf, -inf)
    # Dropout draws from torch's global generator, which belongs to the caller.
    with torch.random.fork_rng(devices=[] if device == "cpu" else None):
        torch.manual_seed(seed)
        for epoch, outputs in _epochs(session, data, validation, seed):
            history.epochs.append(epoch)
            on_epoch(epoch)
            score = (epoch.validation_accuracy or 0.0, -epoch.validation_loss)
            if score >= best or not history.kept_epoch:
                best, kept, history.kept_epoch = score, deepcopy(network), epoch.epoch
                collapsed = not problem.graded and len(outputs.argmax(1).unique()) == 1 < len(
                    set(validation.y)
                )
    if collapsed:
        history.warnings.append(
            "The trained model gives one class for every validation sample, so its accuracy under attack "
            "says nothing of robustness. Lower train.eps or train for longer."
        )
    return kept.to("cpu", memory_format=torch.contiguous_format).eval(), history


def _epochs(
    session: Session, data: Dataset, validation: Dataset, seed: int
) -> Iterator[tuple[Epoch, Tensor]]:
    trainer, problem, order = session.trainer, session.problem, np.random.default_rng(seed)
    batches = ceil(len(data) / trainer.batch_size)
    total = trainer.epochs * batches
    rate = trainer.learning_rate or (3e-3 if trainer.architecture else 3e-4)
    optimiser = torch.optim.AdamW(session.network.parameters(), rate, fused=True)
    with progress(f"{trainer.method} training", total) as advance:
        for epoch in range(trainer.epochs):
            started, sums = perf_counter(), np.zeros(2)
            # Even batches: a last one of a single sample would break batch norm.
            for step, rows in enumerate(
                np.array_split(order.permutation(len(data)), batches), epoch * batches
            ):
                risen = min(1.0, (step + 1) / (WARM_UP * total))
                optimiser.param_groups[0]["lr"] = rate * min(risen, (1 - step / total) / (1 - WARM_UP))
                eps = risen * (trainer.eps or 0.0)
                sums += session.step(data.batch(rows), eps, optimiser)
                advance(1)
            outputs, y = session.validate(validation)
            record = Epoch(
                epoch=epoch + 1,
                eps=eps,
                loss=sums[0] / len(data),
                perturbation=sums[1] / len(data),
                validation_loss=float(problem.loss(outputs, y).mean()),
                validation_accuracy=None
                if problem.graded
                else float(problem.correct(outputs, y).double().mean()),
                seconds=perf_counter() - started,
            )
            yield record, outputs
