"""One network under one trainer, and what a method can do with each batch."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.attacks.adaptive_steps import momentum_steps, sparse_steps
from proofmark.components.attacks.ascent import Loss, ascend, fixed_steps, read
from proofmark.components.attacks.region import Region
from proofmark.components.attacks.tape import Network
from proofmark.components.data.dataset import Batch, Dataset
from proofmark.components.perturbations.scene import Scene
from proofmark.components.problems.problem import Problem
from proofmark.components.threat import Threat, size
from proofmark.components.training.course import Course
from proofmark.components.training.steering import Steering

if TYPE_CHECKING:
    from proofmark.components.training.trainer import Trainer


@dataclass
class Session:
    trainer: Trainer
    network: nn.Module
    course: Course
    data: Dataset
    """The course's data without the validation samples."""
    random: torch.Generator
    """Seeded afresh for each epoch, as torch's global generator is."""
    layout: torch.memory_format = torch.contiguous_format
    steering: Steering = field(default_factory=Steering)
    extras: nn.ModuleDict = field(default_factory=nn.ModuleDict)
    """What `begin` adds here is trained and checkpointed with the network, but not exported."""

    @cached_property
    def scene(self) -> Scene:
        return Scene(self.data, self.course.constraints)

    def placed(self, x: Tensor) -> Tensor:
        """On the device, in the memory layout that is fastest there."""
        x = x.to(self.random.device)
        return x.contiguous(memory_format=self.layout) if x.ndim == 4 else x

    def step(self, batch: Batch, eps: float, progress: float = 1.0, epoch: int = 0) -> Step:
        x, y = self.placed(batch.x), batch.y.to(self.random.device)
        return Step(self, batch.position, x, y, eps, progress, epoch)

    def draw(self, count: int, below: int) -> np.ndarray:
        return torch.randint(below, (count,), generator=self.random, device=self.random.device).cpu().numpy()


@dataclass
class Step:
    session: Session
    position: np.ndarray
    x: Tensor
    y: Tensor
    eps: float
    """The budget so far."""
    progress: float
    """From 0 to 1 over the whole training."""
    epoch: int
    """Counted from 1. It is 0 in validation, where the network is in evaluation mode."""
    perturbation: Tensor | float = 0.0
    """The summed size of the changes that reached the network."""

    @property
    def problem(self) -> Problem:
        return self.session.course.problem

    @property
    def threat(self) -> Threat:
        return Threat(self.session.trainer.norm, self.eps, self.session.scene.domain)

    def forward(self, x: Tensor) -> Tensor:
        """The outputs that the update goes through. A batch's own inputs come last in `x`."""
        session = self.session
        if len(x) >= len(self.x):
            self.perturbation = size(x[-len(self.x) :].detach() - self.x, session.trainer.norm).sum()
        if not self.epoch:
            with torch.no_grad():
                return session.network.eval()(session.placed(x)).flatten(1)
        return session.steering.plain(session.network.train())(session.placed(x)).flatten(1)

    def loss(self, outputs: Tensor, y: Tensor | None = None) -> Tensor:
        y, smoothing = self.y if y is None else y, self.session.trainer.label_smoothing
        if smoothing:
            return nn.functional.cross_entropy(outputs, y, reduction="none", label_smoothing=smoothing)
        return self.problem.loss(outputs, y)

    @cached_property
    def frozen(self) -> Network:
        """The current weights in evaluation mode, so that no attack touches batch norm's statistics."""
        network = self.session.steering.frozen(self.session.network.eval(), self.x)
        return lambda x: network(x).flatten(1)

    def attack(
        self, steps: int, loss: Loss | None = None, goals: Tensor | None = None, adaptive: bool = False
    ) -> Tensor:
        """Each sample's input of highest loss on a walk from a random start, within the budget and constraints."""
        if not self.eps:
            return self.x
        region, scale = self._region()
        network = self.frozen if scale is None else lambda change: self.frozen(self.x + scale * change)
        loss, goals = loss or self.problem.attack_loss, self.y if goals is None else goals
        rule = fixed_steps(min(2.5 / steps, 1.25) * self.eps)
        if adaptive:
            rule = (sparse_steps if region.norm == "l1" else momentum_steps)(steps)
        start = region.random_point(self.session.random, on_surface=adaptive)
        found = ascend(
            lambda _, points, with_gradient: read(network, points, loss, goals, with_gradient),
            region,
            start,
            steps,
            rule,
        ).best_point
        found = found if scale is None else self.x + scale * found
        if self.threat.domain.grid is None:
            return found
        return self.threat.realise(self.x.cpu(), found.cpu()).to(self.x.device)

    def _region(self) -> tuple[Region, Tensor | None]:
        """Where columns have their own budgets, the walk is over changes, in units of those."""
        domain, x = self.threat.domain, self.x
        lower, upper = (torch.as_tensor(end).to(x) for end in (domain.lower, domain.upper))
        region = Region(
            self.threat.norm, self.eps, x, (x - self.eps).maximum(lower), (x + self.eps).minimum(upper)
        )
        if domain.scale is None:
            return region, None
        scale = domain.scale.to(x)
        lower, upper = (
            torch.where(scale > 0, (end - x) / scale, 0.0).clamp(-self.eps, self.eps)
            for end in (lower, upper)
        )
        return replace(region, centre=torch.zeros_like(x), lower=lower, upper=upper), scale
