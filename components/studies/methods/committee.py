"""Where several models disagree."""

from __future__ import annotations

from math import ceil, inf
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from proofmark.components.models.settings import ModelSettings
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_DATA, Number, OneOrMany
from proofmark.components.studies.statistics import (
    AVERAGE,
    SEPARATION,
    SHARE,
    vote_entropy,
)
from proofmark.components.studies.study import Cell, Outcome, Study

if TYPE_CHECKING:
    from proofmark.components.studies.bench import Bench


_MOST_LISTED = 1000


class Committee(Study):
    """Vote entropy, or variance for regression. It marks likely errors, and the samples to label first."""

    needs: ClassVar[Needs] = Needs(data=ANY_DATA)
    shares: ClassVar[tuple[str, ...]] = ("unanimity", "disagreement_auroc")
    quantities: ClassVar[tuple[str, ...]] = ("disagreement",)
    method: str = "committee"

    models: Annotated[tuple[ModelSettings, ...], Field(min_length=1), OneOrMany]
    """The members beside the spec's own model."""
    query_share: Annotated[Number, Field(gt=0, le=1)] = 0.01
    """The share of the samples to list."""

    def run(self, bench: Bench) -> Outcome:
        data, graded = bench.subject.data, bench.subject.problem.graded
        outputs = np.stack(
            [bench.outputs(), *(bench.outputs(subject=bench.open_model(each)) for each in self.models)]
        )
        # A member that answers NaN agrees with nobody.
        votes = np.where(np.isnan(outputs).any(2), -1 - np.arange(len(outputs))[:, None], outputs.argmax(2))
        disagreement = (
            np.nan_to_num(outputs.var(0).mean(1), nan=inf, posinf=inf) if graded else vote_entropy(votes)
        )
        right = bench.clean.columns["correct"]
        bench.record(self.label, None, [(data.position, {"disagreement": disagreement, "correct": right})])
        figures = [self.measured("disagreement", AVERAGE, bench.view_of_columns(value=disagreement))]
        if not graded:
            figures.append(self.measured("unanimity", SHARE, bench.view_of_columns(value=disagreement == 0)))
            if right.any() and not right.all():
                view = bench.view_of_columns(value=disagreement, positive=~right)
                figures.append(self.measured("disagreement_auroc", SEPARATION, view))
        first = np.argsort(-disagreement, kind="stable")[
            : min(_MOST_LISTED, ceil(self.query_share * len(data)))
        ]
        rows: list[dict[str, Cell]] = [
            {"index": int(data.position[row]), "disagreement": float(disagreement[row])} for row in first
        ]
        return Outcome(figures=figures, tables={"Samples to label first": rows})
