"""Networks whose Lipschitz constant is known, and training that widens their margins."""

from __future__ import annotations

from itertools import pairwise
from math import prod, sqrt
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, PositiveInt, model_validator

from proofmark.components.lazy import torch
from proofmark.components.settings import Norm, Number, OneOrMany
from proofmark.components.training.architecture import Architecture, NamedArchitecture
from proofmark.components.training.trainer import Trainer

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.training.session import Step

Even = Annotated[int, Field(ge=2, multiple_of=2)]
_FINAL_SIDE = 8


class LipschitzNetwork(Architecture):
    """Orthogonal layers and GroupSort: 1-Lipschitz in L2 on standardised inputs. Every layer can be verified."""

    method: str = "lipschitz"
    width: Even = 16
    """Channels after the first halving of an image or series. Later ones double it, up to four times."""
    hidden: Annotated[tuple[Even, ...], OneOrMany] = (256, 128)
    """The width of each dense layer."""

    def build(self, shape: tuple[int, ...], outputs: int) -> torch.nn.Module:
        from proofmark.components.training.orthogonal import GroupSort, Orthogonal

        nn, (channels, *sides), halvings = torch.nn, shape, 0
        layers: list[torch.nn.Module] = []
        while max(sides, default=0) > _FINAL_SIDE:
            wider = self.width * min(4, 2**halvings)
            if any(padding := [end for side in reversed(sides) for end in (0, side % 2)]):
                layers.append((nn.ZeroPad2d if len(sides) == 2 else nn.ZeroPad1d)(padding))  # type: ignore[arg-type]
            layers += [Orthogonal(channels, wider, (2,) * len(sides)), GroupSort(wider)]
            channels, sides, halvings = wider, [(side + 1) // 2 for side in sides], halvings + 1
        widths = [channels * prod(sides), *self.hidden]
        dense = [layer for pair in pairwise(widths) for layer in (Orthogonal(*pair), GroupSort(pair[1]))]
        return nn.Sequential(*layers, nn.Flatten(), *dense, Orthogonal(widths[-1], outputs))


class LipschitzTraining(Trainer):
    """Cross-entropy on logits from which the most that `eps` can change them is taken (Tsuzuku et al., 2018)."""

    half_precision: ClassVar[bool] = False
    certifies: ClassVar[bool] = True
    least_steps: ClassVar[int] = 750
    method: str = "lipschitz"

    batch_size: PositiveInt = 256
    """Larger than usual, because every step orthogonalises the weights."""
    architecture: NamedArchitecture = Field("lipschitz", validate_default=True)
    norm: Norm = "l2"
    eps: Annotated[Number, Field(gt=0)]
    """The radius to certify."""
    temperature: Annotated[Number, Field(gt=0)] = 0.25
    """As a share of `eps`. A higher one trades clean accuracy for wider margins."""

    @model_validator(mode="after")
    def _has_its_architecture(self) -> Self:
        if not isinstance(self.architecture, LipschitzNetwork):
            raise ValueError("the method 'lipschitz' trains the architecture 'lipschitz' only")
        return self

    def losses(self, step: Step) -> Tensor:
        if step.problem.graded:
            return super().losses(step)
        return step.loss(self.examine(step) / (self.temperature * self.eps * _steepness(step)))

    def examine(self, step: Step) -> Tensor:
        """A sample that is still right after this is certified."""
        outputs = step.forward(step.x)
        if step.problem.graded:
            return outputs
        return outputs - step.eps * _steepness(step) * torch.nn.functional.one_hot(step.y, outputs.shape[1])


def _steepness(step: Step) -> float:
    """How much a difference of two logits can change for each unit of the budget."""
    from proofmark.components.training.network import Rescale
    from proofmark.components.verification.stretch import l2_stretch

    threat = step.threat
    factor = next(layer for layer in step.session.network.modules() if isinstance(layer, Rescale)).factor
    steepest = (factor if threat.domain.scale is None else factor * threat.domain.scale.to(factor)).max()
    return sqrt(2) * float(steepest) * l2_stretch(threat.norm, threat.domain, step.x.shape[1:])
