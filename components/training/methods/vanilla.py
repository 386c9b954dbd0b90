"""Training with no attack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from proofmark.components.registry import Needs
from proofmark.components.settings import PLAIN_PROBLEMS, Number
from proofmark.components.training.trainer import Perturbations, Share, Trainer

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.training.session import Step


class Vanilla(Trainer):
    """Learns from the data as it is: the baseline for every hardening method."""

    needs: ClassVar[Needs] = Needs("gradients", problems=(*PLAIN_PROBLEMS, "segmentation"))
    hardens_at_eps: ClassVar[bool] = False
    method: str = "vanilla"


class LabelSmoothing(Trainer):
    """Learns labels that leave a little to every class (Szegedy et al., 2016)."""

    needs: ClassVar[Needs] = Needs("gradients", problems=("classification",))
    hardens_at_eps: ClassVar[bool] = False
    method: str = "label_smoothing"
    label_smoothing: Share = 0.1


class Noise(Trainer):
    """Learns from samples with fresh Gaussian noise, unclipped, as randomized smoothing will give them."""

    needs: ClassVar[Needs] = Needs("gradients", problems=(*PLAIN_PROBLEMS, "segmentation"))
    certifies: ClassVar[bool] = True
    hardens_at_eps: ClassVar[bool] = False
    method: str = "noise"
    sigma: Annotated[Number, Field(gt=0)]
    """The noise's deviation, in the units of the input range."""

    def inputs(self, step: Step) -> Tensor:
        noise = step.x.new_empty(step.x.shape).normal_(0, self.sigma, generator=step.session.random)
        scale = step.threat.domain.scale
        return step.x + (noise if scale is None else noise * scale.to(noise))


class Corruption(Trainer):
    """Learns from samples that each meet one of the perturbations, at one of its levels, or none."""

    needs: ClassVar[Needs] = Needs("gradients", problems=(*PLAIN_PROBLEMS, "segmentation"))
    hardens_at_eps: ClassVar[bool] = False
    method: str = "corruption"
    perturbations: Annotated[Perturbations, Field(min_length=1)]

    def inputs(self, step: Step) -> Tensor:
        from proofmark.components.data.dataset import Batch
        from proofmark.components.training.augmentation import corruption

        batch = Batch(step.position, step.x.cpu().contiguous(), step.y.cpu())
        made = corruption(step.session, self.perturbations)(batch, step.epoch)
        step.y = made.y.to(step.y.device)
        return made.x.to(step.x.device)
