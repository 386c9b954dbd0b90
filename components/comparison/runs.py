"""The differences between run folders, and what cannot be compared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.comparison.difference import Difference, Refusal
from proofmark.components.comparison.footing import Footing
from proofmark.components.comparison.paired import Figure, Tester, by_figure, corrected
from proofmark.components.reporting.stored import StoredRun

Pair = tuple[int, int]


@dataclass(frozen=True)
class Comparison:
    runs: list[StoredRun]
    figures: dict[Figure, list[Measurement]]
    """The comparable ones, with each run's measurement."""
    tests: dict[tuple[Pair, Figure], Difference]
    """For each two runs, the earlier first."""
    refusals: list[Refusal]

    @property
    def pairs(self) -> list[Pair]:
        return list(combinations(range(len(self.runs)), 2)) if self.figures else []

    @property
    def differences(self) -> list[Difference]:
        return list(self.tests.values())


def compare_folders(folders: Sequence[Path], other_data: bool = False) -> Comparison:
    return compare_runs([StoredRun.open(folder) for folder in folders], other_data)


def compare_runs(runs: list[StoredRun], other_data: bool = False, only: Sequence[str] = ()) -> Comparison:
    """`other_data` lets runs on other samples be compared, unpaired. `only` names the methods to keep."""
    footings = [Footing(run) for run in runs]
    measured = [by_figure([*run.result.baseline, *run.result.measurements]) for run in runs]
    figures, refused = {}, defaultdict(list)
    for figure in dict.fromkeys(one for each in measured for one in each if not only or one.method in only):
        if lacking := [
            str(run.folder) for run, each in zip(runs, measured, strict=True) if figure not in each
        ]:
            refused[f"Not measured in {', '.join(lacking)}."].append(str(figure))
        elif reason := _obstacle(footings, figure, other_data):
            refused[reason].append(str(figure))
        else:
            figures[figure] = [each[figure] for each in measured]
    pairs = list(combinations(range(len(runs)), 2)) if figures else []
    found = [one for pair in pairs for one in _tested(footings, pair, figures)]
    tests = dict(zip(product(pairs, figures), corrected(found), strict=True))
    return Comparison(runs, figures, tests, [Refusal(reason=why, figures=of) for why, of in refused.items()])


def _obstacle(footings: list[Footing], figure: Figure, other_data: bool) -> str | None:
    first = footings[0]
    for other in footings[1:]:
        if reason := (None if other_data else first.other_data(other)) or first.obstacle(other, figure):
            return reason if len(footings) == 2 else f"{first.run.folder} and {other.run.folder}. {reason}"
    return None


def _tested(
    footings: list[Footing], pair: Pair, figures: dict[Figure, list[Measurement]]
) -> list[Difference]:
    first, second = (footings[at] for at in pair)
    pairs = not (first.other_data(second) or first.hides_its_blocks or second.hides_its_blocks)
    tester, found = Tester(first.run.samples, second.run.samples, pairs), []
    for figure, measurements in figures.items():
        metric = first.metric(figure.metric)
        assert metric is not None
        found.append(tester.difference(measurements[pair[0]], measurements[pair[1]], metric))
    return found
