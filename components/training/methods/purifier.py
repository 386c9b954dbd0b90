"""Training a purifier for a model whose own weights do not change."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from proofmark.components.lazy import torch
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.settings import Level, Number
from proofmark.components.training.trainer import Lesson, Perturbations, Trainer

if TYPE_CHECKING:
    from torch import Tensor, nn

    from proofmark.components.training.course import Course, Trained
    from proofmark.components.training.session import Session, Step

_USUAL = {"image": ("gaussian_noise", "snow"), "series": ("noise",), "table": ("noise",)}


class PurifierTraining(Trainer):
    """A denoiser in front of the frozen model. With `eps`, it also learns from attacks on the two together."""

    method: str = "purifier"
    perturbations: Perturbations = ()
    """What to remove. Noise, and for images snow, unless this, `eps`, `sigma` or `diffusion_step` is given."""
    sigma: Annotated[Number, Field(gt=0)] | None = None
    """Also remove unclipped Gaussian noise of this deviation, so that `smoothing` can certify the whole."""
    diffusion_step: Annotated[int, Field(ge=1, le=1000)] | None = None
    """In place of `sigma`: the noise that a diffusion of 1,000 steps has reached at this one."""
    steps: PositiveInt = 10
    """Attack steps for each batch."""
    width: PositiveInt = 16
    task_weight: Level = 1.0
    """The weight of the model's own loss beside the squared error of the restored input."""

    @model_validator(mode="after")
    def _one_noise(self) -> Self:
        if self.sigma and self.diffusion_step:
            raise ValueError("give sigma or diffusion_step, not both")
        return self

    def fit(self, network: nn.Module, course: Course) -> Trained:
        from proofmark.components.defences.purifier import Purified, Purifier
        from proofmark.components.models.export import export_module, quiet
        from proofmark.components.perturbations.scene import Scene
        from proofmark.components.training.loop import copy_of, train

        if self.architecture:
            plain = self.sibling("vanilla", eps=None, name=f"{self.label}: model")
            network = train(plain, network, course).network
        spread = Scene(course.data).spread
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(course.seed)
            purifier = Purifier(course.data.shape, spread.mean, spread.deviation, self.width)
        trainer = self.model_copy(update={"learning_rate": self.learning_rate or 3e-3})
        trained = train(trainer, Purified(purifier, copy_of(network)), course)
        with quiet():
            alone = export_module(trained.network.get_submodule("purifier"), course.data.batch(slice(2)).x)
        return trained._replace(files={"purifier.onnx": alone.SerializeToString()})

    def begin(self, session: Session) -> Lesson:
        purifier = session.network.get_submodule("purifier")
        seen: dict[str, Tensor] = {}
        purifier.register_forward_hook(lambda _, inputs, restored: seen.update(restored=restored))
        deviation = purifier.get_buffer("deviation")
        scale = float(session.data.y.var(0).mean() or 1) if session.course.problem.graded else 1.0

        def lesson(step: Step) -> Tensor:
            task = step.loss(step.forward(self.inputs(step)))
            error = ((seen["restored"] - step.x) / deviation).square().flatten(1).mean(1)
            return error + self.task_weight * task / scale

        return lesson

    def inputs(self, step: Step) -> Tensor:
        """The disturbances share each batch. Validation meets them all too."""
        kinds = self._disturbed(step)
        chosen = step.session.draw(len(step.x), len(kinds))
        return torch.stack(kinds)[chosen, range(len(step.x))]

    def _disturbed(self, step: Step) -> list[Tensor]:
        from proofmark.components.defences.purifier import diffusion_deviation

        session, sigma, perturbations = step.session, self.sigma, self.perturbations
        if self.diffusion_step:
            sigma = diffusion_deviation(self.diffusion_step, session.scene.span)
        if not (perturbations or sigma or self.eps):
            perturbations = tuple(
                Perturbation.named(name).model_validate({}) for name in _USUAL[session.data.kind]
            )
        kinds = [step.attack(self.steps)] if self.eps else []
        kinds += [self.sibling("noise", sigma=sigma).inputs(step)] if sigma else []
        return kinds + (
            [self.sibling("corruption", perturbations=perturbations).inputs(step)] if perturbations else []
        )
