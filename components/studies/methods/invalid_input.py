"""What the model does with input that it should never get."""

from __future__ import annotations

from math import inf, nan
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import PositiveInt

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.metric import Rows
from proofmark.components.data.sampling import sample
from proofmark.components.errors import InputError, Unsupported
from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_PROBLEM
from proofmark.components.studies.statistics import (
    SHARE,
)
from proofmark.components.studies.study import Outcome, Study

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.data.dataset import Batch
    from proofmark.components.studies.bench import Bench
    from proofmark.components.subject import Subject


CASES = {
    "one value NaN": (nan, False),
    "all values NaN": (nan, True),
    "one value infinite": (inf, False),
    "one value 1e9": (1e9, False),
    "all values 0": (0.0, True),
}
"""The bad value, and whether it fills the sample. Categories are left alone."""


class InvalidInput(Study):
    """A model may reject an input, by raising an error or answering NaN or infinity. The danger is a silent error."""

    needs: ClassVar[Needs] = Needs(problems=ANY_PROBLEM)
    shares: ClassVar[tuple[str, ...]] = ("silent_error_rate", "rejection_rate", "accuracy")
    method: str = "invalid_input"

    samples: PositiveInt = 500

    def run(self, bench: Bench) -> Outcome:
        problem, outcome = bench.subject.problem, Outcome()
        if "accuracy" not in problem.metrics and problem.kind != "similarity":
            raise InputError(
                f"The study '{self.label}' must know what a wrong value is. Set the spec's tolerance."
            )
        data = sample(bench.subject.data, self.samples, "class", bench.seed)
        for case, (value, everywhere) in CASES.items():
            rows = (self._rows(bench, batch, value, everywhere) for batch in data.batches())
            found = bench.record(f"{self.label}: {case}", None, rows).columns
            shares = (~found["rejected"] & ~found["correct"], found["rejected"], found["correct"])
            for name, share in zip(self.shares, shares, strict=True):
                view = View(Rows({"index": found["index"], "value": share}), bench.units)
                outcome.figures.append(self.measured(name, SHARE, view, case))
        return outcome

    def _rows(
        self, bench: Bench, batch: Batch, value: float, everywhere: bool
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        from proofmark.components.perturbations.draws import Draws

        places = bench.scene.changeable((), False).expand(batch.x.shape[1:]).flatten().nonzero()[:, 0]
        if not len(places):
            raise Unsupported(f"The study '{self.label}' needs a column of numbers that is not frozen.")
        chosen = (
            places
            if everywhere
            else places[Draws(bench.seed, self.method, 0, batch.position).integer(len(places), 1)]
        )
        x = batch.x.flatten(1).scatter(1, chosen.expand(len(batch.x), -1), value).view(batch.x.shape)
        outputs = _answers(bench.subject, x, bench.subject.judge.outputs(batch.x[:1]))
        rejected = ~outputs.isfinite().all(1)
        correct = bench.subject.problem.correct(outputs, batch.y) & ~rejected
        return batch.position, {"rejected": rejected.numpy(), "correct": correct.numpy()}


def _answers(subject: Subject, x: Tensor, example: Tensor) -> Tensor:
    """NaN for each sample that the model refuses."""
    try:
        with np.errstate(all="ignore"):
            return subject.judge.outputs(x)
    except InputError:
        if len(x) == 1:
            return torch.full_like(example, nan)
        return torch.cat([_answers(subject, one, example) for one in x.split(1)])
