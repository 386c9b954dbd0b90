"""What a study works with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.intervals import units_of
from proofmark.components.assessment.metric import Metric, Rows
from proofmark.components.assessment.metrics import Measurement, measure, named, view_of
from proofmark.components.assessment.stability import mark_stability
from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Batch, Dataset
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.models.settings import ModelSettings
from proofmark.components.perturbations.disturbance import Disturbance
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import bind
from proofmark.components.subject import Subject


@dataclass
class Bench:
    subject: Subject
    scene: Scene
    seed: int
    conditions: list[Condition]
    """The run's per-sample table, the clean condition first. Studies add to it through `record`."""
    folder: Path
    open_data: Callable[[DataSettings], Dataset]
    """Other samples, read and encoded as the spec's own are. Their labels are not to be used."""
    open_model: Callable[[ModelSettings], Subject]
    """Another model, on the same samples."""
    perturbations: Sequence[Perturbation] = ()
    listed_metrics: Sequence[Metric] = field(default=())

    @property
    def clean(self) -> Condition:
        return self.conditions[0]

    @property
    def swept(self) -> list[Condition]:
        """The spec's perturbations at each level above 0."""
        return [one for one in self.conditions if one.kind == "perturbation" and one.level]

    @property
    def metrics(self) -> list[Metric]:
        """The first is the one that rankings go by."""
        return [*self.listed_metrics] or [*map(named, self.subject.problem.metrics)]

    @cached_property
    def units(self) -> np.ndarray | None:
        return units_of(self.subject.data)

    def view(self, condition: Condition) -> View:
        clean = self._clean_view
        return clean if condition is self.clean else view_of(condition, self.units, clean)

    @cached_property
    def _clean_view(self) -> View:
        return view_of(self.clean, self.units)

    def view_of_columns(self, **columns: np.ndarray) -> View:
        """Columns with an entry for each sample, in the data's order."""
        rows = Rows({"index": self.subject.data.position, **columns})
        return View(rows, self.units, like=self._clean_view)

    def open_alike(self, settings: ModelSettings, role: str) -> Subject:
        """Another model, for which a level or a transform means what it does for the spec's."""
        other, data = self.open_model(settings), self.subject.data
        if (other.data.shape, other.data.input_range) != (data.shape, data.input_range):
            raise InputError(f"{role} must take the model's input size and range.")
        return other

    def bind(self, perturbation: Perturbation) -> Disturbance:
        return bind(perturbation, self.subject, self.seed, self.scene)

    def record(
        self, method: str, level: float | None, rows: Iterable[tuple[np.ndarray, dict[str, np.ndarray]]]
    ) -> Condition:
        """Add a condition to the per-sample table, from each batch's positions and columns."""
        condition = Condition("study", method, level=level)
        for position, columns in rows:
            condition.add_rows(position, columns)
        mark_stability(self.clean, [condition])
        self.conditions.append(condition)
        return condition

    def run(self, method: str, level: float | None, inputs: Callable[[Batch], Tensor | Batch]) -> Condition:
        """Record the model's answers to these inputs, which may bring their own targets."""
        judge = self.subject.judge
        made = ((each, inputs(each)) for each in self.subject.data.batches())
        batches = (new if isinstance(new, Batch) else old._replace(x=new) for old, new in made)
        rows = ((each.position, judge.problem.columns(judge.outputs(each.x), each.y)) for each in batches)
        return self.record(method, level, rows)

    def number(self, condition: Condition) -> int:
        return next(number for number, one in enumerate(self.conditions) if one is condition)

    def measure(self, condition: Condition, label: str, part: str) -> list[Measurement]:
        """The spec's metrics and their drops, as figures of the study `label`."""
        found = measure(condition, self.metrics, self.view(condition), self.view(self.clean))
        about = {"method": label, "group": (part,), "condition": self.number(condition)}
        return [one.model_copy(update=about) for one in found]

    def outputs(self, data: Dataset | None = None, subject: Subject | None = None) -> np.ndarray:
        """(samples, outputs) of the spec's model on the spec's data, unless others are given."""
        subject = subject or self.subject
        return np.concatenate(
            [subject.judge.outputs(each.x).numpy() for each in (data or subject.data).batches()]
        )
