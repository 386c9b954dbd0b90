"""The family of studies, and what one reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from proofmark.components.assessment.metric import Metric
from proofmark.components.assessment.metrics import GAP, Measurement
from proofmark.components.perturbations.perturbation import Label, Perturbation
from proofmark.components.registry import Method

if TYPE_CHECKING:
    from proofmark.components.assessment.estimates import View
    from proofmark.components.data.dataset import Dataset
    from proofmark.components.studies.bench import Bench

Cell = str | int | float | bool | None


class Plot(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    title: str
    across: str
    up: str
    series: dict[str, list[tuple[float, float]]]
    style: Literal["lines", "points"] = "lines"


class Outcome(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    method: str = ""
    name: str = ""
    seconds: float = 0
    figures: list[Measurement] = []
    """What requirements can bound."""
    tables: dict[str, list[dict[str, Cell]]] = {}
    plots: list[Plot] = []
    files: list[str] = []
    """Relative to the run folder."""
    notes: list[str] = []


class Study(Method):
    family: ClassVar[str] = "study"
    package: ClassVar[str] = "proofmark.components.studies.methods"

    shares: ClassVar[tuple[str, ...]] = ()
    """The figures that it reports which run from 0 to 1."""
    quantities: ClassVar[tuple[str, ...]] = ()
    """Its other figures."""
    needs_scores: ClassVar[bool] = False
    """Whether the per-sample table must keep every class's score."""
    needs_labels: ClassVar[bool] = False
    reports_metrics: ClassVar[bool] = False
    """Whether it also reports the spec's `metrics`."""
    reads_sweeps: ClassVar[bool] = False
    """Whether it is about the spec's `perturbations`, unless it has its own."""

    name: Label | None = None
    """What results and requirements call it. The method's name unless given."""

    @property
    def label(self) -> str:
        return self.name or self.method

    @property
    def own_perturbations(self) -> Sequence[Perturbation]:
        """Those that it runs beside the spec's, for method selection to check."""
        return ()

    @property
    def functions(self) -> Sequence[str | None]:
        """The user's code that it calls, whose files the run records."""
        return ()

    def obstacle(self, data: Dataset) -> str | None:
        """Why it cannot run, said before any sweep has started."""
        if self.needs_labels and data.labels == "predicted":
            return "It needs labels, and the data has none."
        missing = next((path for path in _paths(tuple(vars(self).values())) if not path.exists()), None)
        return f"{missing} does not exist." if missing else None

    def run(self, bench: Bench) -> Outcome:
        raise NotImplementedError

    def figure(
        self,
        metric: str,
        value: float,
        ci: tuple[float, float],
        n: int,
        part: str = "",
        level: float | None = None,
    ) -> Measurement:
        return Measurement(
            kind="study",
            method=self.label,
            norm=None,
            level=level,
            metric=metric,
            value=value,
            ci=ci,
            n=n,
            seconds=0,
            group=(part,) if part else (),
        )

    def measured(
        self, name: str, metric: Metric, view: View, part: str = "", level: float | None = None
    ) -> Measurement:
        """A metric of these rows, under a name of the study's choosing."""
        return self.figure(name, view.value(metric), view.interval(metric), view.n, part, level)


def _paths(setting: object) -> Iterator[Path]:
    """The files of the further models and data among a study's settings."""
    if isinstance(setting, Path):
        yield setting
    for part in setting if isinstance(setting, tuple) else [setting.path] if hasattr(setting, "path") else ():
        yield from _paths(part)


def study_metrics() -> set[str]:
    return {name for study in Study.registered().values() for name in (*study.shares, *study.quantities)}


def is_share(metric: str) -> bool:
    if known := Metric.registered().get(metric.removesuffix(GAP)):
        return known.share
    return any(metric in study.shares for study in Study.registered().values())
