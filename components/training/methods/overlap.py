"""Making a benchmark of corruptions that do not overlap. It takes a model for each candidate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from proofmark.components.errors import InputError
from proofmark.components.lazy import torch
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.registry import Needs
from proofmark.components.studies.overlap import LEAST_GAIN, Benchmark, categories, overlaps, representatives
from proofmark.components.studies.study import Outcome
from proofmark.components.training.trainer import Perturbations, Trainer

if TYPE_CHECKING:
    from torch import nn

    from proofmark.components.data.dataset import Dataset
    from proofmark.components.perturbations.disturbance import Disturbance
    from proofmark.components.perturbations.scene import Scene
    from proofmark.components.training.course import Course, Trained

BENCHMARK_FILE = "benchmark.json"
_HELD_OUT, _MOST_HELD_OUT = 0.2, 2000


class Overlap(Trainer):
    """Measures how far training on each corruption helps against the others. It leaves the plain model."""

    needs: ClassVar[Needs] = Needs("gradients", problems=("classification",))
    hardens_at_eps: ClassVar[bool] = False
    method: str = "overlap"
    perturbations: Perturbations = ()
    """The candidates. Those of the default suite unless given."""
    per_category: PositiveInt = 2
    """How many the benchmark takes from each category, or fewer if the smallest has fewer."""

    @model_validator(mode="after")
    def _check_candidates(self) -> Self:
        labels = [one.label for one in self.perturbations]
        if len(labels) == 1 or len(set(labels)) < len(labels):
            raise ValueError("overlaps need two or more perturbations, with different names")
        if any(isinstance(one, WeightPerturbation) or one.stage != "before" for one in self.perturbations):
            raise ValueError("a candidate must act on the input, at the stage `before`")
        return self

    def fit(self, network: nn.Module, course: Course) -> Trained:
        from proofmark.components.data.sampling import split
        from proofmark.components.perturbations.disturbance import Disturbance
        from proofmark.components.perturbations.scene import Scene

        scene = Scene(course.data, course.constraints)
        bound = [Disturbance(one, scene, course.seed) for one in self.perturbations or _suited(scene)]
        data, held_out = split(course.data, min(_HELD_OUT, _MOST_HELD_OUT / len(course.data)), course.seed)
        course = replace(course, data=data)
        plain = self.sibling("vanilla", name=self.label).fit(network, course)
        accuracies = [_accuracies(plain.network, bound, held_out, course)]
        for candidate in (one.perturbation for one in bound):
            trainer = self.sibling(
                "corruption", perturbations=candidate, name=f"{self.label}: {candidate.label}"[:100]
            )
            accuracies.append(_accuracies(trainer.fit(network, course).network, bound, held_out, course))
        matrix = overlaps(np.array(accuracies[0]), np.array(accuracies[1:]))
        benchmark = self._picked([one.perturbation for one in bound], matrix, course)
        outcome = Outcome(method=self.method, name=self.label, tables=benchmark.tables)
        if benchmark.undefined:
            plain.history.warnings.append(
                f"Training gains under {100 * LEAST_GAIN:g} points against {', '.join(benchmark.undefined)}, so their "
                "overlaps are undefined and they are left out. Give them stronger levels."
            )
        return plain._replace(
            files={BENCHMARK_FILE: benchmark.model_dump_json(indent=1).encode()}, studies=(outcome,)
        )

    def _picked(self, candidates: list[Perturbation], matrix: np.ndarray, course: Course) -> Benchmark:
        defined = np.flatnonzero(np.isfinite(np.diag(matrix)))
        if len(defined) < 2:
            raise InputError(
                f"Training gains {100 * LEAST_GAIN:g} points against only {len(defined)} of the perturbations, so "
                "there are no overlaps to compare. Give them stronger levels, or train for more epochs."
            )
        matrix, names = matrix[np.ix_(defined, defined)], [candidates[row].label for row in defined]
        groups = categories(matrix, course.seed)
        return Benchmark(
            shape=course.data.shape,
            corruptions=tuple(
                candidates[defined[row]] for row in representatives(matrix, groups, self.per_category)
            ),
            categories=[[names[row] for row in group] for group in groups],
            overlaps={
                name: dict(zip(names, row.round(3).tolist(), strict=True))
                for name, row in zip(names, matrix, strict=True)
            },
            undefined=[one.label for one in candidates if one.label not in names],
        )


def _suited(scene: Scene) -> list[Perturbation]:
    kinds = (one for one in Perturbation.registered().values() if scene.data.kind in one.in_suite)
    candidates = (one.model_validate({}) for one in kinds if not issubclass(one, WeightPerturbation))
    return [one for one in candidates if not one.obstacle(scene)]


def _accuracies(
    network: nn.Module, bound: Sequence[Disturbance], data: Dataset, course: Course
) -> list[float]:
    """Under each corruption, averaged over its levels. Every model meets the same draws."""

    def right(one: Disturbance, level: float) -> float:
        outputs = torch.cat(
            [network(one(batch, level).to(course.device)).cpu() for batch in data.batches(256)]
        )
        return float(course.problem.correct(outputs, torch.tensor(data.y)).double().mean())

    network.to(course.device)
    with torch.no_grad():
        found = [float(np.mean([right(one, level) for level in one.perturbation.levels])) for one in bound]
    network.cpu()
    return found
