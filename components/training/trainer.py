"""The family of trainers: the spec's `train` section."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from proofmark.components.data.settings import DataSettings
from proofmark.components.perturbations.perturbation import Label, Perturbation
from proofmark.components.registry import Method, Needs, by_name
from proofmark.components.settings import Level, Norm, Number, OneOrMany
from proofmark.components.training.architecture import NamedArchitecture

if TYPE_CHECKING:
    from torch import Tensor, nn

    from proofmark.components.data.dataset import Dataset
    from proofmark.components.training.course import Course, Trained
    from proofmark.components.training.session import Session, Step

Lesson = Callable[["Step"], "Tensor"]
"""Gives the losses of one batch, whose mean is minimised."""
Share = Annotated[Number, Field(ge=0, lt=1)]
Perturbations = Annotated[tuple[Annotated[Perturbation, by_name(Perturbation)], ...], OneOrMany]


class Trainer(Method):
    """Most methods give only `inputs` or `losses`."""

    family: ClassVar[str] = "trainer"
    package: ClassVar[str] = "proofmark.components.training.methods"
    needs: ClassVar[Needs] = Needs("gradients")
    half_precision: ClassVar[bool] = True
    """Whether image networks may compute in bfloat16 while they train. Weights stay float32."""
    certifies: ClassVar[bool] = False
    """Whether it trains for certificates, so that `improve` also runs the spec's."""
    keeps_last: ClassVar[bool] = False
    """Whether held-out training data says too little of its aim to choose an epoch."""
    hardens_at_eps: ClassVar[bool] = True
    """Whether it trains against `eps`. If not, that is only the budget to evaluate at."""
    momentum: ClassVar[float] = 0.9
    least_steps: ClassVar[int] = 1500
    """Without `epochs`, small data gets as many as give this many updates."""

    data: DataSettings = DataSettings()
    architecture: NamedArchitecture | None = None
    """Omit it to start from `model`."""
    name: Label | None = None
    """What the results call it. The method's name unless given."""
    norm: Norm = "linf"
    eps: Level | None = None
    """The budget to train against, and to evaluate at when the spec lists no attacks."""
    epochs: PositiveInt | None = None
    """10 unless given, and up to 100 on small data."""
    batch_size: PositiveInt = 64
    learning_rate: Annotated[Number, Field(gt=0)] | None = None
    """The peak of the schedule. The default is 0.003 from scratch and 0.0003 from `model`."""
    weight_decay: Level = 0.01
    warm_up: Share = 0.3
    """The share of the steps over which the budget and the learning rate rise."""
    validation_share: Annotated[Number, Field(gt=0, lt=1)] = 0.1
    """How much of the training data is held out to choose the checkpoint, up to 1,000 samples."""
    label_smoothing: Share = 0.0
    """For classification: how much of each label is spread over all classes."""
    shift: NonNegativeInt = 0
    """For images: move each by up to this many pixels, anew in every epoch."""
    flip: bool = False
    """For images: mirror half of them from left to right."""
    augment: Perturbations = ()
    """Each sample meets one of these, or none, before the method sees it."""

    @property
    def label(self) -> str:
        return self.name or self.method

    @property
    def code(self) -> tuple[str, ...]:
        """References to the user's own code."""
        return self.architecture.code if self.architecture else ()

    @property
    def other_data(self) -> tuple[DataSettings, ...]:
        """What it opens beside `data`."""
        return ()

    def sibling(self, method: str, **settings: object) -> Trainer:
        """Another method with this one's schedule and data."""
        shared = {key: getattr(self, key) for key in Trainer.model_fields if key not in ("method", "name")}
        return Trainer.named(method).model_validate(shared | settings)

    def fit(self, network: nn.Module, course: Course) -> Trained:
        """Train a copy of the network. A method that wraps or combines networks calls the loop itself."""
        from proofmark.components.training.loop import train

        return train(self, network, course)

    def begin(self, session: Session) -> Lesson:
        """For a method that sets something up. A resumed run repeats this, so it must give the same."""
        return self.losses

    def losses(self, step: Step) -> Tensor:
        return step.loss(step.forward(self.inputs(step)))

    def inputs(self, step: Step) -> Tensor:
        """What the network learns from. Where that moves the truth, as of a mask, it replaces `step.y`."""
        return step.x

    def ready(self, session: Session) -> bool:
        """Whether the session's network, which has the averaged weights, has learnt enough to be kept."""
        return True

    def held_out(self, validation: Dataset) -> Dataset:
        """The samples that choose the checkpoint."""
        return validation

    def examine(self, step: Step) -> Tensor:
        """The outputs on held-out samples that choose the checkpoint."""
        return step.forward(self.inputs(step))


class AdversarialTrainer(Trainer):
    """Whatever it learns from, it is examined by an attack with its own step sizes and the true labels."""

    eps: Level
    steps: PositiveInt = 10
    """Attack steps for each batch."""

    def examine(self, step: Step) -> Tensor:
        return step.forward(step.attack(max(10, self.steps), adaptive=True))
