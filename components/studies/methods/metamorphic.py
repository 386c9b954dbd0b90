"""Relations between answers, which need no labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from proofmark.components.constraints import Column
from proofmark.components.errors import InputError
from proofmark.components.lazy import torch
from proofmark.components.models.guards import blamed
from proofmark.components.models.settings import ModelSettings
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.plugins import Function, resolve
from proofmark.components.registry import Needs, by_name
from proofmark.components.settings import ANY_DATA, AnyCase, Level, Levels, OneOrMany, format_level
from proofmark.components.studies.statistics import (
    SHARE,
)
from proofmark.components.studies.study import Outcome, Plot, Study

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.data.dataset import Batch, Dataset
    from proofmark.components.studies.bench import Bench
    from proofmark.components.subject import Subject

_ALL = "all inputs"


class Metamorphic(Study):
    """Stability: the share of inputs whose answer to a transformed input is the expected transform of the answer."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA)
    shares: ClassVar[tuple[str, ...]] = ("stability", "accuracy")
    method: str = "metamorphic"

    negate: Annotated[tuple[Column, ...], OneOrMany] = ()
    """Input transform: change the sign of these columns."""
    perturbation: Annotated[Perturbation, by_name(Perturbation)] | None = None
    """Input transform: a perturbation, at each of its levels."""
    transform: Function | None = None
    """Input transform: a function of a NumPy batch, and of a level if `levels` are given."""
    levels: Levels | None = None
    permute: tuple[NonNegativeInt, ...] = ()
    """Output transform: where each output is expected to go."""
    expect: Function | None = None
    """Output transform: a function from a batch of outputs to the expected outputs."""
    decision: Annotated[Literal["highest", "lowest"], AnyCase] = "highest"
    """Which score is a classifier's answer."""
    tolerance: Level | None = None
    """For regression: the largest difference that counts as stable. The spec's `tolerance` unless given."""
    partner: ModelSettings | None = None
    """The model that answers the transformed input, if it is another one."""
    besides: NonNegativeInt | None = None
    """A dominant class. Stability is also reported on the inputs that get another answer."""

    @model_validator(mode="after")
    def _check_transforms(self) -> Self:
        if sum(map(bool, (self.negate, self.perturbation, self.transform))) > 1:
            raise ValueError("give one of negate, perturbation and transform")
        if self.permute and self.expect:
            raise ValueError("give permute or expect, not both")
        if self.levels and not self.transform:
            raise ValueError("levels are for a transform; a perturbation has its own")
        if isinstance(self.perturbation, WeightPerturbation):
            raise ValueError(f"{self.perturbation.method} does not transform the input")
        return self

    @property
    def own_perturbations(self) -> Sequence[Perturbation]:
        return [self.perturbation] if self.perturbation else []

    @property
    def functions(self) -> Sequence[str | None]:
        return self.transform, self.expect

    def obstacle(self, data: Dataset) -> str | None:
        if data.kind == "text" and (self.negate or self.transform):
            return "On text, the input transform must be a perturbation."
        return super().obstacle(data)

    def run(self, bench: Bench) -> Outcome:
        subject, outcome = bench.subject, Outcome()
        role = f"The partner in '{self.label}'"
        partner = bench.open_alike(self.partner, role) if self.partner else subject
        original = bench.outputs()
        expected = self._expected(original)
        for level, transform in self._transforms(bench):
            found, changed = _answers(partner, subject.data, transform)
            idle = not (changed or level == 0 or self.partner or subject.model.random)
            if level != 0 and not self.partner and np.array_equal(found, original, equal_nan=True):
                where = "" if level is None else f" at {format_level(level)}"
                outcome.notes.append(f"No {'input' if idle else 'output'} changes at all{where}.")
            stable = self._agree(found, expected, subject) & np.isfinite(original).all(1)
            bench.record(self.label, level, [(subject.data.position, {"correct": stable})])
            views = {_ALL: bench.view_of_columns(value=stable)}
            if self.besides is not None and (others := self._decide(original) != self.besides).any():
                views[f"besides {self.besides}"] = views[_ALL].where(others)
            figures = (self.measured("stability", SHARE, view, part, level) for part, view in views.items())
            outcome.figures += [one.model_copy(update={"idle": idle}) for one in figures]
        self._add_context(outcome, original, bench)
        return outcome

    def _add_context(self, outcome: Outcome, original: np.ndarray, bench: Bench) -> None:
        """A constant model is perfectly stable, so stability is never shown alone."""
        data, curve = bench.subject.data, [one for one in outcome.figures if one.group == (_ALL,)]
        if len(curve) > 1:
            series = {self.label: [(one.level or 0, one.value) for one in curve]}
            outcome.plots.append(Plot(title="Stability", across="level", up="stability", series=series))
        if bench.subject.problem.graded:
            return
        answers = self._decide(original)
        if data.labels != "predicted":
            right = bench.view_of_columns(value=(answers == data.y) & ~np.isnan(original).any(1))
            outcome.figures.append(self.measured("accuracy", SHARE, right, "clean"))
        if len(np.unique(answers)) == 1:
            outcome.notes.append("The model gives one answer to every input, so its stability says little.")

    def _transforms(self, bench: Bench) -> list[tuple[float | None, Callable[[Batch], Tensor]]]:
        if self.perturbation:
            disturbance = bench.bind(self.perturbation)
            return [(level, partial(disturbance, level=level)) for level in disturbance.perturbation.levels]
        if self.transform:
            return [(level, partial(self._transformed, level=level)) for level in self.levels or [None]]
        signs = torch.ones(bench.subject.data.shape[0])
        signs[[place for column in self.negate for place in bench.scene.data.places(column)]] = -1
        return [(None, lambda batch: batch.x * bench.scene.per_column(signs))]

    def _transformed(self, batch: Batch, level: float | None) -> Tensor:
        assert self.transform is not None
        return torch.from_numpy(_call(self.transform, batch.x.numpy(), *([] if level is None else [level])))

    def _expected(self, outputs: np.ndarray) -> np.ndarray:
        if self.expect:
            return _call(self.expect, outputs)
        if self.permute and sorted(self.permute) != list(range(outputs.shape[1])):
            raise InputError(f"permute must list each of the outputs 0 to {outputs.shape[1] - 1} once.")
        return outputs[:, np.argsort(self.permute)] if self.permute else outputs

    def _decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(1) if self.decision == "highest" else outputs.argmin(1)

    def _agree(self, found: np.ndarray, expected: np.ndarray, subject: Subject) -> np.ndarray:
        finite = np.isfinite(found).all(1) & np.isfinite(expected).all(1)
        if not subject.problem.graded:
            return finite & (self._decide(found) == self._decide(expected))
        tolerance = getattr(subject.problem, "tolerance", None) if self.tolerance is None else self.tolerance
        if tolerance is None:
            raise InputError(f"The study '{self.label}' needs a tolerance, since the model gives values.")
        return finite & (np.abs(found - expected).max(1) <= tolerance)


def _answers(
    subject: Subject, data: Dataset, transform: Callable[[Batch], Tensor]
) -> tuple[np.ndarray, bool]:
    """Also whether the transform changed any input."""
    outputs, changed = [], False
    for batch in data.batches():
        outputs.append(subject.judge.outputs(x := transform(batch)).numpy())
        changed = changed or not torch.equal(x, batch.x)
    return np.concatenate(outputs), changed


def _call(reference: str, values: np.ndarray, *level: float) -> np.ndarray:
    with blamed(f"{reference} fails"):
        made = np.array(resolve(reference)(values.copy(), *level), np.float32, order="C")
    if made.shape != values.shape:
        raise InputError(f"{reference} turns shape {values.shape} into {made.shape}. It must keep the shape.")
    return made
