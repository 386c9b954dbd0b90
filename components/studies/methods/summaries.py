"""One figure for many sweeps. Each is a view of the spec's perturbations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from statistics import fmean
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.metrics import Measurement, named
from proofmark.components.errors import InputError
from proofmark.components.grouping import grouped
from proofmark.components.models.settings import ModelSettings
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_DATA, ANY_PROBLEM, format_level
from proofmark.components.studies.statistics import (
    SHARE,
    corruption_error,
    fault_score,
)
from proofmark.components.studies.study import Cell, Outcome, Study

if TYPE_CHECKING:
    from proofmark.components.condition import Condition
    from proofmark.components.studies.bench import Bench


class Summary(Study):
    needs: ClassVar[Needs] = Needs(data=ANY_DATA)
    reads_sweeps: ClassVar[bool] = True

    def summarised(
        self, name: str, estimates: np.ndarray, clean: View, part: str = "", unseen: float = 0
    ) -> Measurement:
        value, (low, high) = clean.summary(estimates, unseen)
        return self.figure(
            name, value, (low if name.startswith("relative") else max(low, 0), high), clean.n, part
        )


def _by_method(conditions: Sequence[Condition]) -> dict[str, list[Condition]]:
    return grouped(conditions, lambda one: one.method)


class CorruptionError(Summary):
    """The mean corruption error (Hendrycks and Dietterich 2019). The error is by the problem's first metric."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=ANY_PROBLEM)
    quantities: ClassVar[tuple[str, ...]] = ("mce", "relative_mce", "mce_unnormalised", "corruption_error")
    method: str = "corruption_error"

    baseline: ModelSettings | None = None
    """The model to divide by. It meets the same draws."""

    def run(self, bench: Bench) -> Outcome:
        # Weights are not corruptions of the input, and mild ones would dilute the mean.
        corruptions = [each for each in bench.perturbations if not isinstance(each, WeightPerturbation)]
        swept = [one for one in bench.swept if one.method in {each.label for each in corruptions}]
        if not swept:
            raise InputError(
                f"The study '{self.label}' needs perturbations of the input, not of the weights."
            )
        clean, own = self._errors(bench, bench.clean, swept)
        view, outcome = bench.view(bench.clean), Outcome()
        unseen = view.unseen(named(bench.subject.problem.metrics[0]))
        allowances = dict.fromkeys(own, unseen)
        each = {name: corruption_error(errors) for name, errors in own.items()}
        outcome.figures.append(
            self.summarised("mce_unnormalised", np.mean([*each.values()], 0), view, unseen=unseen)
        )
        if self.baseline:
            their_clean, theirs = self._errors(
                bench, *self._sweep_baseline(bench, self.baseline, corruptions)
            )
            each = {name: corruption_error(own[name], theirs[name]) for name in own}
            relative = [corruption_error(own[name] - clean, theirs[name] - their_clean) for name in own]
            # Errors that the samples missed are divided by the baseline's too, each by its own divisor.
            divisors = {name: float(theirs[name][:, 0].mean()) for name in own}
            allowances = {name: unseen / max(divisors[name], 1e-9) for name in own}
            outcome.figures.append(
                self.summarised("mce", np.mean([*each.values()], 0), view, unseen=fmean(allowances.values()))
            )
            if unharmed := [name for name in own if divisors[name] <= their_clean[0]]:
                outcome.notes.append(
                    f"The relative mCE is undefined: the baseline loses nothing under {', '.join(unharmed)}."
                )
            else:
                allowance = fmean(unseen / (divisor - their_clean[0]) for divisor in divisors.values())
                outcome.figures.append(
                    self.summarised("relative_mce", np.mean(relative, 0), view, unseen=allowance)
                )
        outcome.figures += [
            self.summarised("corruption_error", each[name], view, name, allowances[name]) for name in each
        ]
        return outcome

    def _sweep_baseline(
        self, bench: Bench, settings: ModelSettings, corruptions: list[Perturbation]
    ) -> tuple[Condition, list[Condition]]:
        from proofmark.components.assessment.clean import run_clean
        from proofmark.components.perturbations.scene import Scene
        from proofmark.components.perturbations.sweep import sweep_perturbation

        other = bench.open_alike(settings, f"The baseline in '{self.label}'")
        scene = Scene(other.data, bench.scene.constraints)
        swept = [
            one
            for each in corruptions
            for one in sweep_perturbation(each, other, bench.seed, scene)
            if one.level
        ]
        clean = run_clean(other)
        bench.conditions += [
            replace(one, kind="study", method=f"{self.label}: baseline, {one.method}")
            for one in (clean, *swept)
        ]
        return clean, swept

    def _errors(
        self, bench: Bench, clean: Condition, swept: list[Condition]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        metric = named(bench.subject.problem.metrics[0])

        def error(condition: Condition) -> np.ndarray:
            estimates = bench.view(condition).estimates(metric)
            return 1 - estimates if metric.higher_is_better else estimates

        return error(clean), {name: np.stack([*map(error, own)]) for name, own in _by_method(swept).items()}


class FaultScore(Summary):
    """The clean loss over the disturbed loss for each fault, and their product, minimum and mean (Windmann 2025)."""

    quantities: ClassVar[tuple[str, ...]] = (
        "fault_score",
        "fault_score_product",
        "fault_score_minimum",
        "fault_score_mean",
    )
    method: str = "fault_score"

    def run(self, bench: Bench) -> Outcome:
        def loss(condition: Condition) -> np.ndarray:
            view = bench.view(condition)
            return (
                view.estimates(named("rmse")) ** 2
                if bench.subject.problem.graded
                else view.estimates(named("nll"))
            )

        clean, view = loss(bench.clean), bench.view(bench.clean)
        scores = {
            name: fault_score(clean, np.stack([*map(loss, own)]))
            for name, own in _by_method(bench.swept).items()
        }
        every = np.stack([*scores.values()])
        overall = {"product": every.prod(0), "minimum": every.min(0), "mean": every.mean(0)}
        return Outcome(
            figures=[
                *(self.summarised(f"fault_score_{name}", values, view) for name, values in overall.items()),
                *(self.summarised("fault_score", values, view, name) for name, values in scores.items()),
            ]
        )


class FirstFailure(Summary):
    """How many samples first fail at each level, and how many survive every level up to it."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=ANY_PROBLEM)
    shares: ClassVar[tuple[str, ...]] = ("survival",)
    method: str = "first_failure"

    def run(self, bench: Bench) -> Outcome:
        outcome, rows = Outcome(), list[dict[str, Cell]]()
        for name, own in _by_method(bench.swept).items():
            first = own[0].columns["first_failure"]
            first = first[own[0].columns["repeat"] == 0] if "repeat" in own[0].columns else first
            for level in sorted(one.level or 0 for one in own):
                view = bench.view_of_columns(value=first > level)
                outcome.figures.append(self.measured("survival", SHARE, view, name, level))
            for level, count in zip(*np.unique(first, return_counts=True), strict=True):
                words = "never" if level == inf else format_level(level) if level else "clean"
                rows.append({"perturbation": name, "first fails at": words, "samples": int(count)})
        outcome.tables["First failures"] = rows
        return outcome
