"""Whether two data sets come from one distribution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from proofmark.components.assessment.intervals import clopper_pearson
from proofmark.components.assessment.subgroups import SMALL_GROUP
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.settings import AnyCase
from proofmark.components.studies.statistics import (
    feature_shift,
    mmd,
    standardised,
)
from proofmark.components.studies.study import Cell, Outcome, Plot, Study

if TYPE_CHECKING:
    from proofmark.components.data.dataset import Dataset
    from proofmark.components.perturbations.scene import Scene
    from proofmark.components.studies.bench import Bench


ALPHA = 0.05
_MOST_TESTED, _MOST_IN_MMD, _MOST_DRAWN = 10_000, 1000, 300
_MOST_FEATURES, _MOST_LISTED = 2000, 20


class Shift(Study):
    """A test of each feature, a joint MMD test, and the two sets on their first principal components."""

    quantities: ClassVar[tuple[str, ...]] = ("feature_shift_p", "mmd_p")
    method: str = "shift"

    data: DataSettings
    """The set to compare the spec's data with."""
    compare: Annotated[Literal["inputs", "outputs"], AnyCase] | None = None
    """The model's outputs for images, and otherwise the inputs, unless given."""
    permutations: Annotated[int, Field(ge=19, le=20_000)] = 1000

    def run(self, bench: Bench) -> Outcome:
        sets = (bench.subject.data, bench.open_data(self.data))
        if min(map(len, sets)) < 2:
            raise InputError(f"The study '{self.label}' needs at least two samples on each side.")
        (first, second), features = self._values(bench, sets)
        tests = sorted(_test_features(first, second, features), key=lambda test: test[2])
        flagged = [name for name, _, p in tests if p < ALPHA / len(tests)]
        corrected, count = min(1.0, tests[0][2] * len(tests)), len(first) + len(second)
        first, second = standardised(first[:_MOST_IN_MMD], second[:_MOST_IN_MMD])
        distance, p = mmd(first, second, self.permutations, bench.seed)
        low, high = clopper_pearson(round(p * (self.permutations + 1)), self.permutations + 1)
        # A large p-value on a handful says that the tests are weak, and not that the sets are alike.
        firm = min(map(len, sets)) >= SMALL_GROUP
        verdict: dict[str, Cell] = {
            "shift": bool(flagged) or p < ALPHA,
            "features tested": len(tests),
            "features shifted": len(flagged),
            "MMD²": distance,
        }
        listed: list[dict[str, Cell]] = [
            {"feature": name, "statistic": statistic, "p": p, "shifted": name in flagged}
            for name, statistic, p in tests
        ]
        dependent = (
            "Samples share groups or times, which these tests ignore, so they flag shifts too readily."
        )
        return Outcome(
            figures=[
                self.figure("feature_shift_p", corrected, (corrected * firm, corrected), count),
                self.figure("mmd_p", p, (low * firm, high), len(first) + len(second)),
            ],
            tables={"Shift": [verdict], "Features, most shifted first": listed[:_MOST_LISTED]},
            plots=[_embedding(first, second)],
            notes=[] if bench.units is None else [dependent],
        )

    def _values(self, bench: Bench, sets: Sequence[Dataset]) -> tuple[list[np.ndarray], list[_Feature]]:
        """Each set's rows in random order, and the features among their columns."""
        from scipy.special import softmax

        random, data = np.random.default_rng(bench.seed), sets[0]
        drawn = [each.subset(random.permutation(len(each))[:_MOST_TESTED]) for each in sets]
        if self.compare == "outputs" or (self.compare is None and data.kind == "image"):
            values = [bench.outputs(each) for each in drawn]
            if not all(np.isfinite(each).all() for each in values):
                raise InputError(
                    f"The study '{self.label}' cannot compare outputs, since some are not finite."
                )
            names = data.classes or [f"output {number}" for number in range(values[0].shape[1])]
            values = values if bench.subject.problem.graded else [softmax(each, 1) for each in values]
            return values, [(name, [place], False) for place, name in enumerate(names)]
        if np.prod(data.shape) > _MOST_FEATURES:
            raise InputError(
                f"A sample has over {_MOST_FEATURES:,} values, too many to test. Set compare: outputs."
            )
        return [each.batch(slice(None)).x.flatten(1).numpy() for each in drawn], _input_features(bench.scene)


_Feature = tuple[str, list[int], bool]
"""A name, its places in a flat row, and whether it is categorical."""


def _input_features(scene: Scene) -> list[_Feature]:
    data = scene.data
    names = [feature.column for feature in data.features] or [f"channel {n}" for n in range(data.shape[0])]
    if data.kind != "table":
        places = enumerate(np.ndindex(data.shape))
        return [
            (f"{names[channel]} at {', '.join(map(str, at))}", [place], False)
            for place, (channel, *at) in places
        ]
    grouped = {place for group in scene.categories for place in group}
    numbers = [(name, [place], False) for place, name in enumerate(names) if place not in grouped]
    return numbers + [(names[group[0]], list(group), True) for group in scene.categories]


def _test_features(
    first: np.ndarray, second: np.ndarray, features: list[_Feature]
) -> Iterator[tuple[str, float, float]]:
    for name, places, categorical in features:
        # A one-hot group becomes a code, with 0 for a category that the model does not know.
        sides = [each[:, places] @ np.arange(1, len(places) + 1) for each in (first, second)]
        yield name, *feature_shift(sides[0], sides[1], categorical)


def _embedding(first: np.ndarray, second: np.ndarray) -> Plot:
    sides = {"data": first[:_MOST_DRAWN], "other data": second[:_MOST_DRAWN]}
    pooled = np.concatenate([*sides.values()])
    axes = np.linalg.svd(pooled - pooled.mean(0), full_matrices=False)[2][:2]
    axes = np.pad(axes, ((0, 2 - len(axes)), (0, 0)))
    series = {name: (values @ axes.T).round(3).tolist() for name, values in sides.items()}
    return Plot(
        title="The two sets", across="first component", up="second component", series=series, style="points"
    )
