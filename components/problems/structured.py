"""What the problems share whose answer has parts: pixels, boxes or neighbours."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]
PEAKS = ("wrong_pixels", "lost_objects", "false_boxes")
"""The columns that, under attack, hold their own worst over all inputs that were tried."""


class Structured(ABC):
    """Such an answer is wrong by degrees, so an attack goes on after its first success."""

    graded: ClassVar[bool] = True

    @abstractmethod
    def severity(self, outputs: Tensor, y: Tensor) -> Tensor:
        """How bad each answer is, by what is measured. Of two inputs, an attack keeps the more severe."""

    @abstractmethod
    def margin(self, outputs: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def attack_loss(self, outputs: Tensor, y: Tensor) -> Tensor: ...

    def correct(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.margin(outputs, y) >= 0

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.attack_loss(outputs, y)

    @property
    def losses(self) -> tuple[Loss, ...]:
        """What every attack climbs, each in turn."""
        return (self.attack_loss,)

    @property
    def further_losses(self) -> tuple[Loss, ...]:
        """What a thorough attack climbs as well."""
        return ()


def overturned(lead: Tensor) -> Tensor:
    """A smooth count of wrong decisions, from each wrong side's lead in logits.

    It is steepest where a decision is about to turn, and nowhere flat, so confident ones still give a gradient.
    """
    return torch.where(lead < 0, -lead.clamp(max=0).neg().log1p(), 1 - 1 / (1 + lead.clamp(min=0)))
