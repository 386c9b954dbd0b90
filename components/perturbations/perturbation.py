"""The family of natural disturbances."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from proofmark.components.constraints import Column
from proofmark.components.errors import InputError
from proofmark.components.registry import Method, Needs
from proofmark.components.settings import ANY_PROBLEM, AnyCase, DataKind, Level, OneOrMany

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene

Ascending = AfterValidator(lambda values: tuple(sorted(set(values))))
Presets = tuple[float, ...]
Kinds = tuple[DataKind, ...]
Label = Annotated[str, Field(min_length=1, max_length=100)]
SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)


class Perturbation(Method):
    family: ClassVar[str] = "perturbation"
    package: ClassVar[str] = "proofmark.components.perturbations.methods"
    needs: ClassVar[Needs] = Needs(problems=ANY_PROBLEM)

    presets: ClassVar[Presets] = ()
    """The level at each of the five severities."""
    small_presets: ClassVar[Presets] = ()
    """The same for small images, where they differ."""
    strongest: ClassVar[float] = inf
    random: ClassVar[bool] = True
    """Whether it draws, so that repeats differ."""
    in_suite: ClassVar[Kinds] = ()
    """The kinds of data on which a spec that lists no methods runs it."""
    stays_valid: ClassVar[bool] = True
    """Whether results are brought back into the valid range."""
    within_range: ClassVar[bool] = False
    """Whether an image in [0, 1] stays there by itself, which saves the clipping."""
    changes_categories: ClassVar[bool] = False

    levels: Annotated[tuple[Level, ...], OneOrMany, Ascending] = ()
    """Strengths, as the physical quantity. 0 means none. The five presets unless given."""
    severities: Annotated[tuple[Annotated[int, Field(ge=1, le=5)], ...], OneOrMany, Ascending] = ()
    """In place of `levels`: which of the presets to take, from 1 to 5."""
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    """How often each sample is drawn anew."""
    stage: Annotated[Literal["source", "before", "after"], AnyCase] = "before"
    """`before` or `after` the model's `normalize`; `source` is also before images are resized."""
    columns: Annotated[tuple[Column, ...], OneOrMany] = ()
    """The columns or channels that it acts on. All unless given."""
    name: Label | None = None
    """What results and requirements call it. The method's name unless given."""

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if self.levels and self.severities:
            raise ValueError("give levels or severities, not both")
        if max(self.levels, default=0) > self.strongest:
            raise ValueError(f"the levels of {self.method} run from 0 to {self.strongest:g}")
        return self

    @property
    def label(self) -> str:
        return self.name or self.method

    def presets_for(self, scene: Scene) -> Presets:
        return (scene.small and self.small_presets) or self.presets

    def fitted(self, scene: Scene) -> Self:
        """With its levels spelt out for this data."""
        if self.levels:
            return self
        presets = self.presets_for(scene)
        if len(presets) < max(self.severities, default=1):
            raise InputError(f"The perturbation '{self.label}' has no such presets. Give its levels.")
        levels = [presets[severity - 1] for severity in self.severities] or presets
        return self.model_copy(update={"levels": tuple(sorted(set(map(float, levels)))), "severities": ()})

    def obstacle(self, scene: Scene) -> str | None:
        """Why it cannot act on this data, although the data is of its kind."""
        if scene.changeable(self.columns, self.changes_categories).any():
            return None
        return "Every column that it could change is frozen or categorical."

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        """A disturbed copy of the batch, for a level above 0. The caller clips it to the valid range."""
        raise NotImplementedError


class ImagePerturbation(Perturbation):
    needs: ClassVar[Needs] = Needs(data=("image",), problems=ANY_PROBLEM)


class WeightPerturbation(Perturbation):
    """Disturbs the model instead of its input: `apply` gets each weight tensor as a batch of one."""

    needs: ClassVar[Needs] = Needs("gradients", problems=ANY_PROBLEM)

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        if self.columns or self.stage != "before":
            raise ValueError(f"{self.method} acts on the weights, so it takes neither columns nor stage")
        return self

    def obstacle(self, scene: Scene) -> str | None:
        return None
