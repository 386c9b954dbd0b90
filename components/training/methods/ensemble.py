"""The ensemble defence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from proofmark.components.errors import InputError
from proofmark.components.settings import AnyCase, Number
from proofmark.components.training.trainer import AdversarialTrainer, Trainer

if TYPE_CHECKING:
    from torch import Tensor, nn

    from proofmark.components.training.course import Course, Trained
    from proofmark.components.training.session import Step

Member = Annotated[
    dict[str, Any],
    BeforeValidator(
        lambda entry: {"method": entry} if isinstance(entry, str) else entry,
        json_schema_input_type=str | dict[str, Any],
    ),
]
_OF_THE_WHOLE = {"data", "architecture", "name", "key_file", "target"}


class MultiAttack(AdversarialTrainer):
    """Learns from FGSM, PGD or Auto-PGD examples, drawn anew for each batch."""

    method: str = "multi_attack"

    def inputs(self, step: Step) -> Tensor:
        [choice] = step.session.draw(1, 3)
        return step.attack(self.steps if choice else 1, adaptive=bool(choice == 2))


class EnsembleTraining(Trainer):
    """Trains a member with each of several methods, and joins them into one model."""

    method: str = "ensemble"
    eps: Annotated[Number, Field(gt=0)]
    members: tuple[Member, ...] = ()
    """Methods, each with any settings of its own. multi_attack, label_smoothing, noise and purifier unless given."""
    combine: Annotated[Literal["mean", "vote"], AnyCase] = "mean"
    """The mean of the probabilities or values, or the majority's class or the median value."""
    weights: tuple[Annotated[Number, Field(gt=0)], ...] = ()
    """Of each member in the mean."""

    @model_validator(mode="after")
    def _check_members(self) -> Self:
        if len(self.members) == 1:
            raise ValueError("an ensemble needs at least two members")
        if self.weights and (self.combine != "mean" or len(self.weights) != len(self.members)):
            raise ValueError("weights need `combine: mean`, and one for each of the listed members")
        for number, entry in enumerate(self.members):
            if shared := _OF_THE_WHOLE & set(entry):
                raise ValueError(f"a member cannot have its own '{min(shared)}'")
            try:
                self._member(number, entry)
            except ValidationError as error:
                first = error.errors()[0]
                raise ValueError(
                    f"member {number + 1}: {' '.join(map(str, first['loc']))} {first['msg']}"
                ) from None
        return self

    def fit(self, network: nn.Module, course: Course) -> Trained:
        from proofmark.components.defences.ensemble import Ensemble
        from proofmark.components.training.course import Trained

        members = [self._member(*entry) for entry in enumerate(self.members or self._usual(course))]
        for member in members:
            if course.problem.kind not in member.needs.problems or course.data.kind not in member.needs.data:
                raise InputError(
                    f"The member '{member.method}' is not for {course.problem.kind} on {course.data.kind} data."
                )
        results = [
            member.fit(course.fresh(course.seed + number) if number and course.fresh else network, course)
            for number, member in enumerate(members)
        ]
        weights = self.weights or [1.0] * len(results)
        whole = Ensemble([one.network for one in results], weights, self.combine, course.problem.graded)
        warnings = [
            f"{member.label}: {warning}"
            for member, one in zip(members, results, strict=True)
            for warning in one.history.warnings
        ]
        return Trained(
            whole.eval(), results[0].history.model_copy(update={"method": self.method, "warnings": warnings})
        )

    def _usual(self, course: Course) -> list[dict[str, Any]]:
        """The noise is as large in each value as an attack that spreads evenly."""
        count = course.data.batch(slice(1)).x.numel()
        sigma = self.eps / {"linf": 1, "l2": count**0.5, "l1": count}[self.norm]
        plain = "vanilla" if course.problem.graded else "label_smoothing"
        return [
            {"method": "multi_attack"},
            {"method": plain},
            {"method": "noise", "sigma": sigma},
            {"method": "purifier"},
        ]

    def _member(self, number: int, entry: dict[str, Any]) -> Trainer:
        settings = dict(entry)
        method = str(settings.pop("method", "")).lower()
        default = Trainer.named(method).model_fields["label_smoothing"].default
        own = {
            "name": f"{self.label[:50]}: {number + 1} {method}",
            "label_smoothing": self.label_smoothing or default,
        }
        return self.sibling(method, **own | settings)
