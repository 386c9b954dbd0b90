"""Temperature scaling."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.methods.calibration import CalibrationError
from proofmark.components.assessment.metric import Rows
from proofmark.components.assessment.metrics import named
from proofmark.components.data.sampling import split
from proofmark.components.errors import InputError
from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_DATA, Number
from proofmark.components.studies.statistics import (
    fit_temperature,
)
from proofmark.components.studies.study import Cell, Outcome, Plot, Study

if TYPE_CHECKING:
    from proofmark.components.condition import Condition
    from proofmark.components.data.dataset import Dataset
    from proofmark.components.studies.bench import Bench


_METRICS = ("ece", "nll", "brier")


class Calibration(Study):
    """Fits one temperature on part of the clean data, and reports on the rest: clean and under each perturbation."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA, problems=("classification",))
    quantities: ClassVar[tuple[str, ...]] = tuple(
        f"{way}_{name}" for way in ("unscaled", "scaled") for name in _METRICS
    )
    needs_scores: ClassVar[bool] = True
    needs_labels: ClassVar[bool] = True
    method: str = "calibration"

    fit_share: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    """The share of the samples that the temperature is fitted on."""

    def run(self, bench: Bench) -> Outcome:
        fitting, reported = split(bench.subject.data, 1 - self.fit_share, bench.seed)
        rows = Rows(bench.clean.columns)
        scores = rows.scores()
        usable = np.isin(rows["index"], fitting.position) & np.isfinite(scores).all(1)
        if not usable.any():
            raise InputError(f"The study '{self.label}' has no finite answer to fit a temperature on.")
        temperature = fit_temperature(scores[usable], rows["label"][usable])
        fit: dict[str, Cell] = {
            "temperature": temperature,
            "fitted on": int(usable.sum()),
            "reported on": len(reported),
        }
        outcome, curves = Outcome(tables={"Temperature": [fit]}), {"ideal": [(0.0, 0.0), (1.0, 1.0)]}
        for condition, (way, divisor) in product(
            [bench.clean, *bench.swept], (("unscaled", 1.0), ("scaled", temperature))
        ):
            view = _rescored(bench, condition, reported, divisor)
            outcome.figures += [
                self.measured(f"{way}_{name}", named(name), view, condition.method, condition.level)
                for name in _METRICS
            ]
            if condition is bench.clean:
                curves[way] = _reliability(view.rows)
        outcome.plots.append(
            Plot(title="Reliability, clean", across="confidence", up="accuracy", series=curves)
        )
        return outcome


def _rescored(bench: Bench, condition: Condition, samples: Dataset, temperature: float) -> View:
    rows = Rows(condition.columns, np.flatnonzero(np.isin(condition.columns["index"], samples.position)))
    columns = bench.subject.problem.columns(
        torch.from_numpy(rows.scores() / temperature), torch.from_numpy(rows["label"])
    )
    return View(
        Rows(columns | {name: rows[name] for name in ("index", "repeat") if name in rows}), bench.units
    )


def _reliability(rows: Rows) -> list[tuple[float, float]]:
    confidence = np.nan_to_num(rows["confidence"], nan=1)
    bins = CalibrationError().bin_of(confidence)
    return [
        (float(confidence[bins == each].mean()), float(rows["correct"][bins == each].mean()))
        for each in np.unique(bins)
    ]
