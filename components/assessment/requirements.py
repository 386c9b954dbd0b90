"""Requirements: bounds on measurements, which decide the exit code."""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil, inf, isclose, isfinite, isnan
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from proofmark.components.assessment.intervals import Z
from proofmark.components.assessment.metric import Metric, Proportion
from proofmark.components.assessment.metrics import GAP, Measurement
from proofmark.components.assessment.subgroups import BY_CLASS
from proofmark.components.errors import suggest
from proofmark.components.models.settings import Name, Names
from proofmark.components.settings import AnyCase, AnyNorm, Level, Number, OneOrMany, Settings, format_level
from proofmark.components.studies.study import is_share, study_metrics

Verdict = Literal["meets", "does not meet", "undetermined"]
WORST_FIRST: tuple[Verdict, ...] = ("does not meet", "undetermined", "meets")
EVERY_PERTURBATION = "perturbations"


class Judgement(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    requirement: str
    verdict: Verdict
    reason: str
    value: float | None = None
    basis: str | None = None
    samples_needed: int | None = None
    """If undetermined: about how many samples in all would settle it, should the value stay as it is."""


class _Check(NamedTuple):
    """One figure against its bounds."""

    words: str
    value: float
    ci: tuple[float, float]
    floor: float
    ceiling: float
    proportion: bool = False

    @property
    def verdict(self) -> Verdict:
        if self.floor <= self.ci[0] and self.ci[1] <= self.ceiling:
            return "meets"
        return "does not meet" if self.ci[1] < self.floor or self.ci[0] > self.ceiling else "undetermined"

    @property
    def room(self) -> float:
        """How far the value lies inside its bounds."""
        room = min(self.value - self.floor, self.ceiling - self.value)
        return -inf if isnan(room) else room

    def samples_needed(self, n: int) -> int | None:
        """An interval narrows with the root of the sample size. For Wilson's, the answer is exact."""
        straddled = (end for end in (self.floor, self.ceiling) if self.ci[0] <= end <= self.ci[1])
        bound = min(straddled, key=lambda end: abs(end - self.value), default=self.value)
        if isclose(bound, self.value) or not isfinite(bound):
            return None
        reach = self.ci[bound > self.value] - self.value
        needed = n * (reach / (bound - self.value)) ** 2
        if self.proportion:
            exact = Z**2 * bound * (1 - bound) / (bound - self.value) ** 2
            needed = exact if exact >= n else needed  # Dependent samples have a wider interval than Wilson's.
        return max(n + 1, ceil(needed)) if isfinite(needed) else None


class Requirement(Settings):
    metric: Annotated[str, AnyCase] = "accuracy"
    method: str | None = None
    """A method, a study, or `perturbations` for each of them.

    Without it: the worst case over all attacks at `level`, or the clean data if no level is given.
    """
    norm: AnyNorm | None = None
    level: Level | None = None
    """Without it, the bound must hold at each of the method's levels."""
    by: Names = ()
    """Columns of `data.groups`, or `class`. The bound must then hold in every subgroup."""
    group: Annotated[tuple[Name, ...], OneOrMany] = ()
    """Only this subgroup, class, or part of a study."""
    at_least: Number | None = None
    at_most: Number | None = None
    max_drop_points: Level | None = None
    """How far it may fall below the clean figure, in percentage points."""
    max_drop_percent: Level | None = None
    """The same in percent of the clean figure. For an error: how far it may rise."""
    basis: str | None = None
    """Where the bound comes from, for the auditor."""

    @field_validator("metric")
    @classmethod
    def _check_metric(cls, name: str) -> str:
        if name.removesuffix(GAP) not in Metric.registered() and name not in study_metrics():
            raise ValueError(
                f"unknown metric '{name}'. {suggest(name, {*Metric.registered(), *study_metrics()})}"
            )
        return name

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        bounds = [bound for bound in (self.at_least, self.at_most) if bound is not None]
        if not bounds and not self.bounds_drop:
            raise ValueError("a requirement needs at_least or at_most, max_drop_points or max_drop_percent")
        if is_share(self.metric) and not all(0 <= bound <= 1 for bound in bounds):
            raise ValueError(f"{self.metric} is a share from 0 to 1, so write 90% as 0.9")
        if self.max_drop_points is not None and not is_share(self.metric):
            raise ValueError(f"{self.metric} is not a share, so it has no points. Use max_drop_percent")
        if self.bounds_drop and self.subject == "clean":
            raise ValueError("a drop needs a method, such as `method: perturbations`, or a level")
        if self.metric.endswith(GAP) and (not self.by or self.group or self.bounds_drop):
            raise ValueError(f"{self.metric} takes `by` with at_least or at_most, and no group")
        if self.bounds_drop and self.of_study:
            raise ValueError(f"{self.metric} has no clean figure to drop from. Use at_least or at_most")
        if self.by and self.group and len(self.by) != len(self.group):
            raise ValueError("group needs one value for each column in `by`")
        return self

    @property
    def bounds_drop(self) -> bool:
        return self.max_drop_points is not None or self.max_drop_percent is not None

    @property
    def of_study(self) -> bool:
        """Whether only studies report its metric."""
        return self.metric.removesuffix(GAP) not in Metric.registered()

    @property
    def _change(self) -> str:
        return "drop" if Metric.registered().get(self.metric, Metric).higher_is_better else "rise"

    @property
    def of_classes(self) -> bool:
        return self.metric in BY_CLASS.values() and self.divides_by(("class",))

    @property
    def subject(self) -> str:
        """The method whose measurements it bounds."""
        if self.method or self.of_study:
            return self.method or "studies"
        if self.level is None and self.norm is None:
            return "studies" if self.metric == "stability" else "clean"  # Clean answers are always stable.
        return "worst"

    def covers(self, method: str, norm: str | None, level: float | None, kind: str = "") -> bool:
        # A level copied from a result, such as 0.00784, names the budget 2/255.
        same_level = self.level is None or (level is not None and isclose(level, self.level, rel_tol=1e-3))
        names = (method.lower(), {"perturbation": EVERY_PERTURBATION, "study": "studies"}.get(kind))
        return self.subject.lower() in names and self.norm in (None, norm) and same_level

    def describe(self) -> str:
        where = [self.subject, self.norm, None if self.level is None else format_level(self.level)]
        who = " × ".join(self.group) or (self.by and f"by {' × '.join(self.by)}")
        forms = {
            "≥ {:g}": self.at_least,
            "≤ {:g}": self.at_most,
            self._change + " ≤ {:g} points": self.max_drop_points,
            self._change + " ≤ {:g}%": self.max_drop_percent,
        }
        bounds = " and ".join(form.format(bound) for form, bound in forms.items() if bound is not None)
        return f"{self.metric} {bounds} ({' '.join(filter(None, where))}{f', {who}' if who else ''})"

    def judge(self, measurements: list[Measurement]) -> Judgement:
        """The worst verdict among the measurements that it covers. Having none is never a pass."""
        covered = [one for one in measurements if self._bounds(one)]
        checks = [(check, one) for one in covered for check in self._checks(_allowing_for_chance(one))]
        if not checks:
            return self._judgement("undetermined", f"{self.metric} was not measured.")
        check, one = min(checks, key=lambda pair: (WORST_FIRST.index(pair[0].verdict), pair[0].room))
        place = f"{_place(one)}: " if len(covered) > 1 or (one.group and not self.group) else ""
        if any(map(isnan, (check.value, *check.ci))):
            return self._judgement(
                "undetermined", f"{place}the figure is undefined on these {one.n} samples."
            )
        low, high = check.ci
        figure = check.words.format(check.value)
        found = f"{place}{figure}, with a 95% interval of {low:.4g} to {high:.4g} on {one.n} samples"
        if one.alpha is not None:
            found += (
                f" (of the smoothed model, and wrong about a sample with a chance of up to {one.alpha:g})"
            )
        if check.verdict != "does not meet" and (untested := _untested(covered)):
            return self._judgement("undetermined", f"Nothing was tested: {untested}.", check.value)
        if check.verdict != "undetermined":
            return self._judgement(check.verdict, f"{found}.", check.value)
        needed = check.samples_needed(one.n)
        cure = (
            f"About {needed:,} samples would settle it"
            if needed
            else "No number of samples is known to settle it"
        )
        return self._judgement(
            "undetermined", f"{found}, which straddles the bound. {cure}.", check.value, needed
        )

    def divides_by(self, by: tuple[str, ...]) -> bool:
        return {*map(str.casefold, by)} == {*map(str.casefold, self.by)}

    def is_about(self, by: tuple[str, ...], group: tuple[str, ...]) -> bool:
        return self.divides_by(by) and (not self.group or _cell(self.by, self.group) == _cell(by, group))

    def _bounds(self, one: Measurement) -> bool:
        same = one.metric == self.metric and self.covers(one.method, one.norm, one.level, one.kind)
        return same and self.is_about(one.by, one.group)

    def _checks(self, one: Measurement) -> Iterator[_Check]:
        if self.at_least is not None or self.at_most is not None:
            floor = -inf if self.at_least is None else self.at_least
            proportion = issubclass(Metric.registered().get(self.metric, Metric), Proportion)
            ceiling = inf if self.at_most is None else self.at_most
            yield _Check("{:.4g}", one.value, one.ci, floor, ceiling, proportion)
        for bound, words, form in (
            (self.max_drop_points, "{:.4g} points", "absolute"),
            (self.max_drop_percent, "{:.4g}%", "relative"),
        ):
            if bound is not None:
                value = getattr(one.drop, form, float("nan"))
                low, high = getattr(one.drop, f"{form}_ci", (value, value))
                yield _Check(
                    f"a {self._change} of {words}", 100 * value, (100 * low, 100 * high), -inf, bound
                )

    def _judgement(
        self, verdict: Verdict, reason: str, value: float | None = None, needed: int | None = None
    ) -> Judgement:
        return Judgement(
            requirement=self.describe(),
            verdict=verdict,
            reason=reason,
            value=value,
            basis=self.basis,
            samples_needed=needed,
        )


def _untested(covered: list[Measurement]) -> str | None:
    """Why, if all of a method's figures among these are idle."""
    tested = {one.method for one in covered if not one.idle and one.level != 0}
    for one in covered:
        if one.idle and one.method not in tested:
            return "the data has no labels" if one.kind == "clean" else f"{_place(one)} changes no input"
    return None


def _allowing_for_chance(one: Measurement) -> Measurement:
    """A share `alpha` of the samples that do not hold may be certified, so the interval reaches further down."""
    metric = Metric.registered().get(one.metric, Metric)
    if one.alpha is None or not (metric.share and metric.higher_is_better):
        return one
    low, high = one.ci
    slack, drop = min(low, (1 - low) * one.alpha / (1 - one.alpha)), one.drop
    if drop and drop.baseline:
        (least, most), (least_share, most_share) = drop.absolute_ci, drop.relative_ci
        ends = {
            "absolute_ci": (least, most + slack),
            "relative_ci": (least_share, most_share + slack / drop.baseline),
        }
        drop = drop.model_copy(update=ends)
    return one.model_copy(update={"ci": (low - slack, high), "drop": drop})


def _cell(by: tuple[str, ...], values: tuple[str, ...]) -> list[tuple[str, str]]:
    """A subgroup, whatever the order of its columns."""
    return sorted(zip(map(str.casefold, by or [""] * len(values)), values, strict=True))


def _place(one: Measurement) -> str:
    level = None if one.level is None else format_level(one.level)
    return " ".join(filter(None, (one.method, one.norm, level, " × ".join(one.group))))
