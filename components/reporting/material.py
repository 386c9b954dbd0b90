"""What a report is made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from proofmark.components.constraints import Constraints
from proofmark.components.grouping import grouped
from proofmark.components.models.settings import ModelSettings
from proofmark.components.reporting.curves import badness

if TYPE_CHECKING:
    from proofmark.components.assessment.metrics import Measurement
    from proofmark.components.attacks.attack import Attack
    from proofmark.components.condition import Condition
    from proofmark.components.perturbations.perturbation import Perturbation
    from proofmark.components.reporting.result import Result
    from proofmark.components.settings import Settings
    from proofmark.components.subject import Subject


@dataclass(frozen=True)
class Plan:
    """What the report must say of the spec. It lists only methods that ran."""

    seed: int
    model: ModelSettings = field(default_factory=ModelSettings)
    constraints: Constraints = field(default_factory=Constraints)
    attacks: Sequence[Attack] = ()
    perturbations: Sequence[Perturbation] = ()
    certificates: Sequence[Settings] = ()
    levels: Sequence[float] = ()
    """Those that the requirements name, and so the ones to put first."""
    unjudged: Sequence[str] = ()
    """The requirements and properties that are another flow's to judge."""


@dataclass(frozen=True)
class Material:
    result: Result
    plan: Plan
    subject: Subject | None = None
    conditions: Sequence[Condition] = ()
    """The clean one first."""

    @property
    def clean(self) -> Measurement | None:
        """The clean figure of the first metric, which rankings go by."""
        return next(iter(self.result.baseline), None)

    @property
    def metric(self) -> str:
        return self.clean.metric if self.clean else ""

    def measured(self, kind: str, metric: str | None = None) -> list[Measurement]:
        return [one for one in self.result.measurements if one.kind == kind and metric in (None, one.metric)]

    @property
    def proofs(self) -> list[Measurement]:
        return [one for one in self.measured("certificate") if one.alpha is None]

    @property
    def probabilistic(self) -> list[Measurement]:
        return [one for one in self.measured("certificate") if one.alpha is not None]

    @cached_property
    def ranking(self) -> list[Measurement]:
        """Each perturbation at its most harmful level, the worst first."""
        swept = grouped(
            (one for one in self.measured("perturbation", self.metric) if one.level), lambda one: one.method
        )
        return sorted((max(own, key=badness) for own in swept.values()), key=badness, reverse=True)

    @cached_property
    def combinations(self) -> list[Measurement]:
        """Perturbations that acted together, the worst first."""
        figures = [
            one for study in self.result.studies if study.method == "combinations" for one in study.figures
        ]
        joint = {one.group for one in figures if one.metric == "interaction"}
        found = (one for one in figures if one.metric == self.metric and one.group in joint)
        return sorted(found, key=badness, reverse=True)

    @property
    def problem(self) -> str:
        return self.subject.problem.kind if self.subject else ""

    @property
    def unlabelled(self) -> bool:
        return self.subject is not None and self.subject.data.labels == "predicted"
