"""What a random split hides: time, and whole sites. A reference learner is fitted anew for each split."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.intervals import units_of
from proofmark.components.assessment.metric import Rows
from proofmark.components.assessment.metrics import measure, named
from proofmark.components.data.sampling import evenly, split
from proofmark.components.errors import InputError
from proofmark.components.lazy import torch
from proofmark.components.models.guards import blamed
from proofmark.components.models.settings import Name
from proofmark.components.plugins import Function, resolve
from proofmark.components.registry import Needs
from proofmark.components.settings import AnyCase, Number
from proofmark.components.studies.statistics import (
    mmd,
    standardised,
)
from proofmark.components.studies.study import Cell, Outcome, Study

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.data.dataset import Batch, Dataset
    from proofmark.components.studies.bench import Bench


_MOST_IN_MMD, _MOST_SITES, _MOST_FITTED = 300, 50, 100_000
_NEEDS_TIME = "It needs each sample's time. Set data.time."


class Split(Study):
    """The `refit_` figures are the learner's, never the spec's model's."""

    needs: ClassVar[Needs] = Needs(data=("table", "series"))
    shares: ClassVar[tuple[str, ...]] = ("refit_accuracy",)
    quantities: ClassVar[tuple[str, ...]] = ("refit_mae", "refit_rmse")
    needs_labels: ClassVar[bool] = True

    learner: Annotated[Literal["linear", "boosting"], AnyCase] = "linear"
    recipe: Function | None = None
    """In place of `learner`: a function that returns your own unfitted scikit-learn estimator."""
    share: Annotated[Number, Field(gt=0, lt=1)] = 0.2
    """The test side's share, in the split by time and in the random one."""

    @property
    def functions(self) -> tuple[str | None]:
        return (self.recipe,)

    def compared(self, bench: Bench, splits: Iterable[tuple[str, tuple[Dataset, Dataset]]]) -> Outcome:
        """These (training, test) sets beside a random split."""
        outcome, rows = Outcome(), list[dict[str, Cell]]()
        for part, (training, test) in chain([("random split", self.split(bench, "class"))], splits):
            if min(len(training), len(test)) < 2:
                raise InputError(
                    f"The study '{self.label}' has fewer than two samples on a side of '{part}'."
                )
            training = training.subset(evenly(len(training), _MOST_FITTED))
            answer = self._fitted(bench, _flat(training.batch(slice(None))), training.y)
            answers = (
                (b.position, bench.subject.problem.columns(answer(_flat(b)), b.y)) for b in test.batches()
            )
            condition = bench.record(f"{self.label}: refit, {part}", None, answers)
            view = View(Rows(condition.columns), units_of(test))
            outcome.figures += [
                self.measured(f"refit_{name}", named(name), view, part)
                for name in bench.subject.problem.metrics
            ]
            sides = (_flat(each.batch(evenly(len(each), _MOST_IN_MMD))) for each in (training, test))
            distance, p = mmd(*standardised(*sides), seed=bench.seed)
            sizes = {"training samples": len(training), "test samples": len(test)}
            rows.append({"split": part, **sizes, "MMD²": distance, "p": p})
        outcome.tables["Shift from training to test"] = rows
        return outcome

    def split(self, bench: Bench, way: Literal["class", "time"]) -> tuple[Dataset, Dataset]:
        data = bench.subject.data
        return split(replace(data, structure=replace(data.structure, split_by=way)), self.share, bench.seed)

    def _fitted(self, bench: Bench, x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], Tensor]:
        """A learner for the classes, or one for each target, with answers in the form of the model's."""
        graded, failure = bench.subject.problem.graded, f"The study '{self.label}' cannot fit its learner"
        make = resolve(self.recipe) if self.recipe else partial(self._learner, graded, bench.seed)
        with blamed(failure):
            learners = [make().fit(x, target) for target in (y.T if graded else [y])]
        classes = 0 if graded else int(bench.subject.data.y.max()) + 1

        def answer(later: np.ndarray) -> Tensor:
            with blamed(failure):
                found = torch.from_numpy(np.stack([each.predict(later) for each in learners], 1))
            return (found if graded else torch.nn.functional.one_hot(found[:, 0], classes)).float()

        return answer

    def _learner(self, graded: bool, seed: int) -> Any:
        from sklearn import ensemble, linear_model, pipeline, preprocessing

        if self.learner == "boosting":
            kind = (
                ensemble.HistGradientBoostingRegressor if graded else ensemble.HistGradientBoostingClassifier
            )
            return kind(random_state=seed)
        last = linear_model.Ridge() if graded else linear_model.LogisticRegression(max_iter=1000)
        # Inside the pipeline, the scaler sees only the training side.
        return pipeline.make_pipeline(preprocessing.StandardScaler(), last)


class TemporalSplit(Split):
    """Growing stretches of the past against one future, and the spec's own model in each period."""

    reports_metrics: ClassVar[bool] = True
    method: str = "temporal_split"

    windows: Annotated[int, Field(ge=1, le=20)] = 4

    def obstacle(self, data: Dataset) -> str | None:
        return _NEEDS_TIME if data.structure.time is None else super().obstacle(data)

    def run(self, bench: Bench) -> Outcome:
        outcome = self.compared(bench, self.growing(bench).items())
        for number, period in enumerate(np.array_split(_in_time(bench.subject.data), self.windows), 1):
            view = bench.view(bench.clean).where(np.isin(np.arange(len(bench.subject.data)), period))
            about = {"kind": "study", "method": self.label, "group": (f"period {number} of {self.windows}",)}
            outcome.figures += [
                one.model_copy(update=about) for one in measure(bench.clean, bench.metrics, view)
            ]
        return outcome

    def growing(self, bench: Bench) -> dict[str, tuple[Dataset, Dataset]]:
        past, future = self.split(bench, "time")
        order, shares = _in_time(past), np.arange(1, self.windows + 1) / self.windows
        return {
            f"future, from the last {share:.0%} of the past": (
                past.subset(order[len(past) - round(share * len(past)) :]),
                future,
            )
            for share in shares
        }


class SiteSplit(Split):
    """Each site in turn is held out whole. The spec's own model is reported by site among the subgroups."""

    method: str = "site_split"

    site: Name
    """One of `data.groups`."""
    future: bool = False
    """Combine both shifts: train on the other sites' past, and test on this site's future."""

    def obstacle(self, data: Dataset) -> str | None:
        # Asked of the method as such, it has no site yet.
        if not data.groups or ("site" in self.model_fields_set and self.site not in data.groups):
            return "Its site must be listed in data.groups."
        return _NEEDS_TIME if self.future and data.structure.time is None else super().obstacle(data)

    def run(self, bench: Bench) -> Outcome:
        data = bench.subject.data
        training, test = self.split(bench, "time") if self.future else (data, data)
        before, after = (each.groups[self.site].astype(str) for each in (training, test))
        if len(sites := np.unique(after)) > _MOST_SITES:
            raise InputError(
                f"'{self.site}' has {len(sites):,} values, and at most {_MOST_SITES} can be held out."
            )
        held = (
            (f"{self.site} {site}", (training.subset(before != site), test.subset(after == site)))
            for site in sites
        )
        return self.compared(bench, held)


def _flat(batch: Batch) -> np.ndarray:
    return batch.x.flatten(1).numpy()


def _in_time(data: Dataset) -> np.ndarray:
    assert data.structure.time is not None
    return np.argsort(data.structure.time[data.position], kind="stable")
