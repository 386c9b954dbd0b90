"""The spec: everything that a run is asked to do."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, ValidationInfo, model_validator

from proofmark.components.assessment.metric import Metric
from proofmark.components.assessment.metrics import BROUGHT_BY_ATTACKS
from proofmark.components.assessment.requirements import EVERY_PERTURBATION, Requirement
from proofmark.components.attacks.attack import Attack
from proofmark.components.constraints import Constraints
from proofmark.components.data.settings import DataSettings
from proofmark.components.dossier.settings import DossierSettings
from proofmark.components.errors import InputError
from proofmark.components.models.settings import ModelSettings
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import Method, by_name
from proofmark.components.settings import AnyCase, Level, OneOrMany, ProblemKind, Settings, format_level
from proofmark.components.studies.study import Study
from proofmark.components.verification.questions import Certificate, Property
from proofmark.conf.audit import AuditSettings
from proofmark.conf.debiai import DebiaiSettings
from proofmark.conf.plugins import with_plugins
from proofmark.conf.scale import ScaleSettings
from proofmark.conf.trainers import Trainers

MOST_CONDITIONS = 2000
Export = Literal["onnx", "torch", "registry"]


class Planned(NamedTuple):
    """A condition that the spec asks for."""

    kind: str
    method: str
    norm: str | None = None
    level: float | None = None
    any_level: bool = False
    """Its levels are known only once the data is."""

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
    plugins: tuple[str, ...] = ()
    """`.py` files or modules that define your own methods. They need --trust-code."""
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    constraints: Constraints = Constraints()
    attacks: tuple[Annotated[Attack, by_name(Attack, default="strong")], ...] | None = None
    perturbations: tuple[Annotated[Perturbation, by_name(Perturbation)], ...] | None = None
    metrics: tuple[Annotated[Metric, by_name(Metric)], ...] = ()
    """What is measured under every condition. The problem's own metrics unless given."""
    studies: tuple[Annotated[Study, by_name(Study)], ...] = ()
    certificates: tuple[Certificate, ...] = ()
    properties: tuple[Property, ...] = ()
    train: Trainers = ()
    exports: Annotated[tuple[Annotated[Export, AnyCase], ...], OneOrMany] = get_args(Export)
    """What `improve` makes of its model. The ONNX file is always made, since it is what is measured."""
    requirements: Annotated[tuple[Requirement, ...], Field(max_length=1000)] = ()
    dossier: DossierSettings = DossierSettings()
    debiai: DebiaiSettings | None = None
    audit: AuditSettings = AuditSettings()
    scale: ScaleSettings = ScaleSettings()

    @model_validator(mode="before")
    @classmethod
    def _load_plugins(cls, content: Any, info: ValidationInfo) -> Any:
        return with_plugins(content, info) if isinstance(content, dict) else content

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if fault := next(self.faults(), None):
            raise ValueError(fault)
        return self

    def faults(self) -> Iterator[str]:
        """Where its sections do not agree with each other."""
        planned = list(self._planned())
        if len(planned) > MOST_CONDITIONS:
            yield f"it asks for more than {MOST_CONDITIONS:,} conditions, which is the limit. Split it"
        taken = {
            "clean",
            "worst",
            "studies",
            EVERY_PERTURBATION,
            *(one.method.lower() for one in self.all_attacks),
        }
        named = Counter(
            (one.method.lower(), one.level) for one in planned if one.kind in ("perturbation", "study")
        )
        for (name, _), count in named.items():
            if count > 1 or name in taken:
                yield f"two kinds of result would be called '{name}'. Tell them apart with `name`"
        for name, count in Counter(metric.method for metric in self.metrics).items():
            if count > 1 or name in BROUGHT_BY_ATTACKS:
                yield f"the metric '{name}' is listed twice, or comes with an attack. Remove it from metrics"
        yield from self.dossier.faults([one.property_id for one in self.properties])
        for study in self.studies:
            if study.reads_sweeps and not (
                study.own_perturbations or any(map(_disturbs, self.perturbations or ()))
            ):
                yield f"the study '{study.label}' is about perturbations, and the spec lists none"
        for requirement in self.requirements:
            if not self.kinds_judged_by(requirement):
                known = "; ".join(dict.fromkeys(map(str, planned)))
                yield f"the requirement '{requirement.describe()}' matches nothing. The spec measures: {known}"

    @property
    def all_attacks(self) -> tuple[Attack, ...]:
        """The listed attacks or, without that section, attacks at the budget that `train` names."""
        if self.attacks is not None:
            return self.attacks
        trainers = [one for one in self.train if one.eps is not None]
        budgets = {one.norm: [each.eps for each in trainers if each.norm == one.norm] for one in trainers}
        return tuple(
            Attack.named(name).model_validate({"norm": norm, "eps": eps})
            for norm, eps in budgets.items()
            for name in ("pgd", "strong")
        )

    @property
    def sweeps(self) -> tuple[Attack | Perturbation, ...]:
        return (*self.all_attacks, *(self.perturbations or ()))

    @property
    def study_methods(self) -> tuple[Method, ...]:
        """The studies, and the perturbations that they run."""
        return tuple(each for study in self.studies for each in (study, *study.own_perturbations))

    @property
    def verifiers(self) -> tuple[Method, ...]:
        """Those of the certificates."""
        return tuple(question.verifier for question in self.certificates)

    @property
    def trains_from_scratch(self) -> bool:
        return bool(self.train) and all(one.architecture for one in self.train)

    @property
    def has_model(self) -> bool:
        """A spec that trains from scratch may name, as its model, the file that it has yet to make."""
        path = self.model.path
        return isinstance(path, str) or (path is not None and path.exists())

    @property
    def code(self) -> list[str]:
        """The files and modules that it runs."""
        functions = [reference for study in self.studies for reference in study.functions if reference]
        functions += [reference for trainer in self.train for reference in trainer.code]
        return list(
            dict.fromkeys([*self.plugins, *(reference.rpartition(":")[0] for reference in functions)])
        )

    @property
    def only_amplifies(self) -> bool:
        """Whether it asks only for a perturbed corpus, which needs no model."""
        asks = self.model.path or self.attacks or self.requirements or self.metrics
        return not asks and {study.method for study in self.studies} == {"amplification"}

    @property
    def needs_suite(self) -> bool:
        """Whether `evaluate` must choose the methods. An empty list asks for none."""
        return self.attacks is None and self.perturbations is None and not (self.all_attacks or self.studies)

    def require_work_for(self, flow: str) -> None:
        if flow == "verify" and not (self.certificates or self.properties):
            raise InputError("The spec has nothing to verify: add 'certificates' or 'properties'.")
        if flow == "improve" and not self.train:
            raise InputError("The spec has nothing to train: add a 'train' section.")

    def kinds_judged_by(self, requirement: Requirement) -> set[str]:
        """The kinds of measurement that a requirement bounds."""
        if any(bounds_study(requirement, study, tuple(Metric.registered())) for study in self.studies):
            return {"study"}
        planned = () if requirement.of_study else (one for one in self._planned() if one.kind != "study")
        return {
            one.kind
            for one in planned
            if requirement.covers(
                one.method, one.norm, requirement.level if one.any_level else one.level, one.kind
            )
        }

    def _planned(self) -> Iterator[Planned]:
        yield Planned("clean", "clean")
        for attack in self.all_attacks:
            yield from (Planned("attack", attack.method, attack.norm, eps) for eps in attack.eps or [None])
            yield from (
                Planned("attack", "worst", attack.norm, eps) for eps in attack.eps if attack.target is None
            )
        for one in self.perturbations or ():
            yield from (Planned("perturbation", one.label, None, level) for level in one.levels)
            if not one.levels:
                yield Planned("perturbation", one.label, any_level=True)
        yield from (Planned("study", study.label) for study in self.studies)
        for certificate in self.certificates:
            yield from (
                Planned("certificate", certificate.method, certificate.norm, eps) for eps in certificate.eps
            )


def _disturbs(perturbation: Perturbation) -> bool:
    return perturbation.levels != (0,)


def bounds_study(requirement: Requirement, study: Study, metrics: tuple[str, ...]) -> bool:
    """Whether the requirement bounds a figure of this study, given the spec's `metrics`."""
    reported = (*study.shares, *study.quantities, *(metrics if study.reports_metrics else ()))
    return requirement.metric in reported and requirement.covers(
        study.label, None, requirement.level, "study"
    )
