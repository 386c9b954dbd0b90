"""Requirements: bounds on measurements, which decide the exit code."""

from __future__ import annotations

from math import isclose
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from proofmark.components.assessment.metrics import METRICS, SHARES, Measurement
from proofmark.components.errors import suggest
from proofmark.components.settings import AnyCase, Level, Norm, Number, Settings, format_level

Verdict = Literal["meets", "does not meet", "undetermined"]
WORST_FIRST: tuple[Verdict, ...] = ("does not meet", "undetermined", "meets")


class Judgement(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    requirement: str
    verdict: Verdict
    reason: str
    value: float | None = None
    basis: str | None = None


class Requirement(Settings):
    metric: Annotated[str, AnyCase] = "accuracy"
    method: str | None = None
    """Without it: the worst case over all attacks at `level`, or the clean data if no level is given."""
    norm: Norm | None = None
    level: Level | None = None
    """Without it, the bound must hold at each of the method's levels."""
    at_least: Number | None = None
    at_most: Number | None = None
    basis: str | None = None
    """Where the bound comes from, for the auditor."""

    @field_validator("metric")
    @classmethod
    def _check_metric(cls, name: str) -> str:
        if name not in METRICS:
            raise ValueError(f"unknown metric '{name}'. {suggest(name, METRICS)}")
        return name

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        bounds = [bound for bound in (self.at_least, self.at_most) if bound is not None]
        if not bounds:
            raise ValueError("a requirement needs at_least or at_most")
        if self.metric in SHARES and not all(0 <= bound <= 1 for bound in bounds):
            raise ValueError(f"{self.metric} is a share from 0 to 1, so write 90% as 0.9")
        return self

    @property
    def subject(self) -> str:
        """The method whose measurements it bounds."""
        return self.method or ("clean" if self.level is None and self.norm is None else "worst")

    def covers(self, method: str, norm: str | None, level: float | None) -> bool:
        # A level copied from a result, such as 0.00784, names the budget 2/255.
        same_level = self.level is None or (level is not None and isclose(level, self.level, rel_tol=1e-3))
        return method.lower() == self.subject.lower() and self.norm in (None, norm) and same_level

    def describe(self) -> str:
        where = [self.subject, self.norm, None if self.level is None else format_level(self.level)]
        bounds = [
            f"{sign} {bound:g}"
            for sign, bound in (("≥", self.at_least), ("≤", self.at_most))
            if bound is not None
        ]
        return f"{self.metric} {' and '.join(bounds)} ({' '.join(filter(None, where))})"

    def judge(self, measurements: list[Measurement]) -> Judgement:
        """The worst verdict among the measurements that it covers. Having none is never a pass."""
        judged = [
            self._judge_one(one)
            for one in measurements
            if one.metric == self.metric and self.covers(one.method, one.norm, one.level)
        ]
        unmeasured = self._judgement("undetermined", f"{self.metric} was not measured.", None)
        sign = 1 if self.at_least is not None else -1
        return min(
            judged,
            key=lambda one: (WORST_FIRST.index(one.verdict), sign * (one.value or 0)),
            default=unmeasured,
        )

    def _judge_one(self, measured: Measurement) -> Judgement:
        low, high = measured.ci
        floor = float("-inf") if self.at_least is None else self.at_least
        ceiling = float("inf") if self.at_most is None else self.at_most
        found = (
            f"{measured.value:.4g}, with a 95% interval of {low:.4g} to {high:.4g} on {measured.n} samples"
        )
        if floor <= low and high <= ceiling:
            return self._judgement("meets", f"{found}.", measured.value)
        if high < floor or low > ceiling:
            return self._judgement("does not meet", f"{found}.", measured.value)
        return self._judgement("undetermined", f"{found}, which straddles the bound.", measured.value)

    def _judgement(self, verdict: Verdict, reason: str, value: float | None) -> Judgement:
        return Judgement(
            requirement=self.describe(), verdict=verdict, reason=reason, value=value, basis=self.basis
        )
