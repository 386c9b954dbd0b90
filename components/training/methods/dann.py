"""Domain-adversarial training."""

from __future__ import annotations

from math import exp
from typing import TYPE_CHECKING, ClassVar

from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import Unsupported
from proofmark.components.lazy import torch
from proofmark.components.settings import Level
from proofmark.components.training.trainer import Lesson, Trainer

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.training.session import Session, Step

_HEAD_WIDTH = 128


class Dann(Trainer):
    """Learns features from which a second head cannot tell the source from the target (Ganin et al., 2016)."""

    keeps_last: ClassVar[bool] = True
    momentum: ClassVar[float] = 0.0
    """With any, the features and the domain head chase each other in circles."""
    hardens_at_eps: ClassVar[bool] = False
    method: str = "dann"
    target: DataSettings
    """Samples from where the model will work. Their labels are never read."""
    strength: Level = 0.3
    """What the weight λ of the reversed gradient rises to."""

    @property
    def other_data(self) -> tuple[DataSettings, ...]:
        return (self.target,)

    def begin(self, session: Session) -> Lesson:
        from proofmark.components.training.domains import reversed_gradient

        nn, [target] = torch.nn, session.course.other_data
        dense = [layer for layer in session.network.modules() if isinstance(layer, nn.Linear)]
        if not dense or len(list(session.network.parameters())) <= 2:
            raise Unsupported(
                "Domain-adversarial training needs trainable features before a last dense layer."
            )
        width, seen = dense[-1].weight.shape[1], dict[str, "Tensor"]()
        head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, _HEAD_WIDTH), nn.ReLU(), nn.Linear(_HEAD_WIDTH, 2)
        )
        session.extras["domain"] = head
        dense[-1].register_forward_pre_hook(lambda _, inputs: seen.update(features=inputs[0]))

        def lesson(step: Step) -> Tensor:
            count = len(step.x)
            others = session.placed(target.batch(session.draw(count, len(target))).x)
            outputs = step.forward(torch.cat([others, step.x]))[count:]
            weight = self.strength * (2 / (1 + exp(-10 * step.progress)) - 1)
            guesses = head(reversed_gradient(seen["features"].float(), weight))
            domains = torch.arange(2 * count, device=guesses.device) // count
            return step.loss(outputs) + nn.functional.cross_entropy(guesses, domains)

        return lesson
