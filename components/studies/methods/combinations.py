"""Several faults at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from math import inf
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.metric import Metric
from proofmark.components.errors import InputError
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.registry import Needs, by_name
from proofmark.components.settings import ANY_DATA, ANY_PROBLEM, format_level
from proofmark.components.studies.study import Cell, Outcome, Study

if TYPE_CHECKING:
    from proofmark.components.data.dataset import Batch
    from proofmark.components.studies.bench import Bench


MOST_COMBINATIONS = 500


class Combinations(Study):
    """Perturbations applied one after another, ranked by their impact on the first metric."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=ANY_PROBLEM)
    quantities: ClassVar[tuple[str, ...]] = ("interaction",)
    reports_metrics: ClassVar[bool] = True
    reads_sweeps: ClassVar[bool] = True
    method: str = "combinations"

    perturbations: tuple[Annotated[Perturbation, by_name(Perturbation)], ...] = ()
    """The spec's own unless given. Each acts at the middle one of its levels, in this order."""
    size: Annotated[int, Field(ge=2, le=4)] = 2
    """The most that act together."""

    @property
    def own_perturbations(self) -> Sequence[Perturbation]:
        return self.perturbations

    def run(self, bench: Bench) -> Outcome:
        parts, outcome = self._parts(bench), Outcome()
        chosen = [names for size in range(1, self.size + 1) for names in combinations(parts, size)]
        if not len(parts) < len(chosen) <= MOST_COMBINATIONS:
            raise InputError(
                f"The study '{self.label}' has {len(parts)} perturbation(s) of the input, which give "
                f"{len(chosen) - len(parts)} combinations. It needs from 1 to {MOST_COMBINATIONS}."
            )
        views = {}
        for names in chosen:
            inputs = partial(_in_turn, [parts[name] for name in names])
            condition = bench.run(f"{self.label}: {' + '.join(names)}", None, inputs)
            outcome.figures += bench.measure(condition, self.label, " + ".join(names))
            views[names] = bench.view(condition)
        clean = bench.view(bench.clean)
        rows = [self._row(names, views, clean, bench.metrics[0], outcome) for names in chosen[len(parts) :]]
        outcome.tables["Combinations, by impact"] = sorted(rows, key=_impact, reverse=True)
        return outcome

    def _parts(self, bench: Bench) -> dict[str, Callable[[Batch], Batch]]:
        parts: dict[str, Callable[[Batch], Batch]] = {}
        for perturbation in self.perturbations or bench.perturbations:
            if isinstance(perturbation, WeightPerturbation) or perturbation.stage == "source":
                if self.perturbations:
                    raise InputError(
                        f"'{perturbation.label}' acts on weights or at the source, so it cannot be combined."
                    )
                continue
            disturbance = bench.bind(perturbation)
            level = disturbance.perturbation.levels[len(disturbance.perturbation.levels) // 2]
            parts[f"{perturbation.label} {format_level(level)}"] = partial(disturbance.moved, level=level)
        return parts

    def _row(
        self,
        names: tuple[str, ...],
        views: dict[tuple[str, ...], View],
        clean: View,
        metric: Metric,
        outcome: Outcome,
    ) -> dict[str, Cell]:
        """The interaction is the drop beyond the sum of the parts' drops."""
        together, alone = views[names], [views[name,] for name in names]
        sign = 1 if metric.higher_is_better else -1
        with np.errstate(invalid="ignore"):
            joint, *single = (
                sign * (clean.estimates(metric) - each.estimates(metric)) for each in (together, *alone)
            )
            value, ci = together.summary(joint - sum(single), together.unseen(metric))
        outcome.figures.append(self.figure("interaction", value, ci, together.n, " + ".join(names)))
        survived = np.all([each.rows["correct"] for each in (clean, *alone)], 0)
        return {
            "combination": " + ".join(names),
            metric.method: together.value(metric),
            "drop": float(joint[0]),
            "drop of the worst part": float(max(each[0] for each in single)),
            "sum of the parts' drops": float(sum(single)[0]),  # type: ignore[index]
            "worse than its parts": ci[0] > 0,
            "samples that fail only together": int((survived & ~together.rows["correct"]).sum()),
        }


def _in_turn(steps: Sequence[Callable[[Batch], Batch]], batch: Batch) -> Batch:
    return reduce(lambda so_far, step: step(so_far), steps, batch)


def _impact(row: dict[str, Any]) -> float:
    return inf if np.isnan(row["drop"]) else row["drop"]
