"""The family of trainers: the spec's `train` section."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, PositiveInt

from proofmark.components.data.settings import DataSettings
from proofmark.components.registry import Method, Needs, by_name
from proofmark.components.settings import Level, Norm, Number
from proofmark.components.training.architecture import Architecture

if TYPE_CHECKING:
    from torch import Generator, Tensor, nn

    from proofmark.components.attacks.region import Region
    from proofmark.components.problems.problem import Problem


class Trainer(Method):
    family: ClassVar[str] = "trainer"
    package: ClassVar[str] = "proofmark.components.training.methods"
    needs: ClassVar[Needs] = Needs("gradients")

    data: DataSettings
    architecture: Annotated[Architecture, by_name(Architecture)] | None = None
    """Omit it to start from `model`."""
    norm: Norm = "linf"
    eps: Level | None = None
    """The budget to train against, and to evaluate at when the spec lists no attacks."""
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 64
    learning_rate: Annotated[Number, Field(gt=0)] | None = None
    """The peak of the schedule. The default is 0.003 from scratch and 0.0003 from `model`."""
    validation_share: Annotated[Number, Field(gt=0, lt=1)] = 0.1
    """How much of the training data is held out to choose the checkpoint, up to 1,000 samples."""

    def inputs(
        self, network: nn.Module, problem: Problem, region: Region, y: Tensor, random: Generator
    ) -> Tensor:
        """What the network learns from and is validated on. It is in evaluation mode, and must stay untouched."""
        raise NotImplementedError
