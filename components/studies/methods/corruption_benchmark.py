"""A model's score on a benchmark that the train method `overlap` picked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from proofmark.components.assessment.metrics import named
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import Needs
from proofmark.components.settings import SpecPath
from proofmark.components.studies.overlap import Benchmark
from proofmark.components.studies.study import Cell, Outcome, Plot, Study

if TYPE_CHECKING:
    from proofmark.components.data.dataset import Dataset
    from proofmark.components.studies.bench import Bench


class CorruptionBenchmark(Study):
    """The accuracy and its drop for each corruption and severity, and a mean in which categories weigh alike."""

    needs: ClassVar[Needs] = Needs(problems=("classification",))
    shares: ClassVar[tuple[str, ...]] = ("benchmark_accuracy",)
    quantities: ClassVar[tuple[str, ...]] = ("benchmark_drop",)
    reports_metrics: ClassVar[bool] = True
    method: str = "corruption_benchmark"

    path: SpecPath
    """The `benchmark.json`."""

    @property
    def own_perturbations(self) -> Sequence[Perturbation]:
        return Benchmark.read(self.path).corruptions

    def obstacle(self, data: Dataset) -> str | None:
        if "path" in self.model_fields_set and (shape := Benchmark.read(self.path).shape) != data.shape:
            return f"The benchmark was made for samples of shape {shape}, and these have {data.shape}."
        return super().obstacle(data)

    def run(self, bench: Bench) -> Outcome:
        benchmark, accuracy, clean = Benchmark.read(self.path), named("accuracy"), bench.view(bench.clean)
        plot = Plot(title="Accuracy on the benchmark", across="severity", up="accuracy", series={})
        outcome, means = Outcome(plots=[plot]), defaultdict[int, list[np.ndarray]](list)
        rows: list[dict[str, Cell]] = []
        for corruption in benchmark.corruptions:
            disturbance, name, estimates = bench.bind(corruption), corruption.label, []
            for severity, level in enumerate(filter(None, corruption.levels), 1):
                condition = bench.run(f"{self.label}: {name}", level, partial(disturbance, level=level))
                outcome.figures += bench.measure(condition, self.label, name)
                estimates.append(bench.view(condition).estimates(accuracy))
                value = float(estimates[-1][0])
                place: dict[str, Cell] = {
                    "category": benchmark.category_of(name),
                    "corruption": name,
                    "severity": severity,
                }
                rows.append(
                    place | {"level": level, "accuracy": value, "drop": clean.value(accuracy) - value}
                )
                plot.series.setdefault(name, []).append((severity, value))
            means[benchmark.category_of(name)].append(np.mean(estimates, 0))
        score, unseen = np.mean([np.mean(each, 0) for each in means.values()], 0), clean.unseen(accuracy)
        value, (low, high) = clean.summary(score, unseen)
        outcome.figures.append(self.figure("benchmark_accuracy", value, (max(low, 0), min(high, 1)), clean.n))
        outcome.figures.append(
            self.figure("benchmark_drop", *clean.summary(clean.estimates(accuracy) - score, unseen), clean.n)
        )
        outcome.tables = {
            "Drop by corruption and severity": rows,
            "Categories": benchmark.tables["Categories"],
        }
        return outcome
