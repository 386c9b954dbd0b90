"""The spec: everything that a run is asked to do."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from proofmark.components.assessment.metrics import metrics_of
from proofmark.components.assessment.requirements import Requirement
from proofmark.components.attacks.attack import Attack
from proofmark.components.constraints import Constraints
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.models.settings import ModelSettings
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import by_name
from proofmark.components.settings import AnyCase, Level, ProblemKind, Settings, format_level
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.questions import Certificate, Property

if TYPE_CHECKING:
    from proofmark.components.subject import Subject


class Planned(NamedTuple):
    """A condition that the spec asks for."""

    kind: str
    method: str
    norm: str | None = None
    level: float | None = None

    def __str__(self) -> str:
        return " ".join(
            filter(None, (self.method, self.norm, None if self.level is None else format_level(self.level)))
        )


class Spec(Settings):
    name: Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)] = "proofmark"
    """Names the MLflow experiment and the run folder. The default is the spec file's name."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"
    problem: Annotated[ProblemKind, AnyCase] | None = None
    """Inferred when omitted."""
    tolerance: Level | None = None
    """For regression: the largest error that counts as correct."""
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    constraints: Constraints = Constraints()
    attacks: tuple[Annotated[Attack, by_name(Attack, default="strong")], ...] | None = None
    perturbations: tuple[Annotated[Perturbation, by_name(Perturbation)], ...] | None = None
    certificates: tuple[Certificate, ...] = ()
    properties: tuple[Property, ...] = ()
    train: Annotated[Trainer, by_name(Trainer)] | None = None
    requirements: tuple[Requirement, ...] = ()

    @model_validator(mode="after")
    def _check_requirements(self) -> Self:
        for requirement in self.requirements:
            if not self.kinds_judged_by(requirement):
                known = "; ".join(dict.fromkeys(map(str, self._planned())))
                raise ValueError(
                    f"the requirement '{requirement.describe()}' matches nothing. The spec measures: {known}"
                )
        return self

    @property
    def all_attacks(self) -> tuple[Attack, ...]:
        """The listed attacks or, without that section, attacks at the budget that `train` names."""
        if self.attacks is None and self.train is not None and self.train.eps is not None:
            budget = {"norm": self.train.norm, "eps": self.train.eps}
            return tuple(Attack.named(name).model_validate(budget) for name in ("pgd", "strong"))
        return self.attacks or ()

    @property
    def sweeps(self) -> tuple[Attack | Perturbation, ...]:
        return (*self.all_attacks, *(self.perturbations or ()))

    @property
    def needs_suite(self) -> bool:
        """Whether `evaluate` must choose the methods. An empty list asks for none."""
        return self.attacks is None and self.perturbations is None and not self.all_attacks

    def require_work_for(self, flow: str) -> None:
        if flow == "verify" and not (self.certificates or self.properties):
            raise InputError("The spec has nothing to verify: add 'certificates' or 'properties'.")
        if flow == "improve" and self.train is None:
            raise InputError("The spec has nothing to train: add a 'train' section.")

    def require_fit(self, subject: "Subject") -> None:
        """Refuse what can only be seen to be wrong once the model and the data are known."""
        self.constraints.domain(subject.data)
        measured = metrics_of(subject.problem, self.all_attacks)
        for requirement in self.requirements:
            if requirement.metric not in measured:
                raise InputError(
                    f"The requirement '{requirement.describe()}' matches nothing. "
                    f"The metrics are {', '.join(measured)}."
                )
        for target in {attack.target for attack in self.all_attacks if attack.target is not None}:
            classes = (
                0 if subject.problem.graded else subject.model.scores(subject.data.batch(slice(1)).x).shape[1]
            )
            if target >= classes:
                raise InputError(
                    f"An attack's target is class {target}, but the model has {classes} classes."
                )

    def kinds_judged_by(self, requirement: Requirement) -> set[str]:
        """The kinds of measurement that a requirement bounds."""
        return {one.kind for one in self._planned() if requirement.covers(one.method, one.norm, one.level)}

    def _planned(self) -> Iterator[Planned]:
        yield Planned("clean", "clean")
        for attack in self.all_attacks:
            yield from (Planned("attack", attack.method, attack.norm, eps) for eps in attack.eps or [None])
            yield from (Planned("attack", "worst", attack.norm, eps) for eps in attack.eps)
        for perturbation in self.perturbations or ():
            yield from (
                Planned("perturbation", perturbation.method, None, level) for level in perturbation.levels
            )
        for certificate in self.certificates:
            yield from (
                Planned("certificate", certificate.method, certificate.norm, eps) for eps in certificate.eps
            )
