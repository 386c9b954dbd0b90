"""Detectors of adversarial and unfamiliar input, alone and together in a safeguard."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, get_args

import numpy as np
from pydantic import Field, PositiveInt

from proofmark.components.data.sampling import sample, split
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.settings import Norm, Number, OneOrMany
from proofmark.components.studies.study import Cell, Outcome, Study

if TYPE_CHECKING:
    from proofmark.components.data.dataset import Dataset
    from proofmark.components.defences.detectors import Detector
    from proofmark.components.studies.bench import Bench
    from proofmark.components.studies.guard_scoring import Scoring

DetectorName = Literal["distance", "msp", "energy", "smce", "learned"]
Share = Annotated[Number, Field(gt=0, lt=1)]


class DetectorStudy(Study):
    shares: ClassVar[tuple[str, ...]] = (
        "coverage",
        "accepted_accuracy",
        "detection_rate",
        "detection_auroc",
        "guarded_accuracy",
        "unguarded_accuracy",
    )

    detectors: Annotated[tuple[DetectorName, ...], OneOrMany] = ()
    """All that suit the model and the data, except `energy`, unless given."""
    norm: Norm = "linf"
    eps: Annotated[Number, Field(gt=0)]
    """The budget of the attacks."""
    false_alarms: Share = 0.05
    """The share of clean inputs that may be refused."""
    data: DataSettings | None = None
    """Clean samples that the model was not trained on, to fit on. Half of the spec's data unless given."""
    unfamiliar: DataSettings | None = None
    """Inputs that should be refused."""
    samples: Annotated[int, Field(ge=1, le=1000)] = 200
    """How many are attacked."""
    steps: PositiveInt = 40
    """Of each climb in the attack that knows the detectors."""

    def obstacle(self, data: Dataset) -> str | None:
        if unsuited := [name for name in self.detectors if name not in _suited(data)]:
            others = ", ".join(_suited(data))
            return f"The detector '{unsuited[0]}' does not suit this model and data. These do: {others}."
        return super().obstacle(data)

    def names(self, data: Dataset) -> list[str]:
        return [
            name
            for name in _suited(data)
            if name in self.detectors or (not self.detectors and name != "energy")
        ]

    def prepare(self, bench: Bench, false_alarms: float) -> tuple[dict[str, Detector], Scoring]:
        """The fitted detectors, and what scores them on samples that they have not seen."""
        from proofmark.components.defences.examples import Disturber
        from proofmark.components.defences.fitting import fit_detectors
        from proofmark.components.defences.trial import Trial
        from proofmark.components.studies.guard_scoring import Scoring

        subject, seed = bench.subject, bench.seed
        if "accuracy" not in subject.problem.metrics:
            raise InputError(
                f"The study '{self.label}' must know what a wrong value is. Set the spec's tolerance."
            )
        fitting, unseen = self._sides(bench)
        disturber = Disturber(subject, bench.scene.constraints, self.norm, self.eps, seed)
        detectors = fit_detectors(self.names(subject.data), fitting, subject, disturber, false_alarms, seed)
        trial = Trial(
            replace(subject, data=sample(unseen, self.samples, "class", seed)), disturber, self.steps
        )
        unfamiliar = bench.open_data(self.unfamiliar) if self.unfamiliar else None
        return detectors, Scoring(self, bench, unseen, trial, unfamiliar)

    def _sides(self, bench: Bench) -> tuple[Dataset, Dataset]:
        from proofmark.components.training.leakage import shared_samples

        if self.data is None:
            return split(bench.subject.data, 0.5, bench.seed)
        fitting = bench.open_data(self.data)
        own = ~shared_samples(fitting, bench.subject.data)
        if own.sum() < 2:
            raise InputError(
                f"The study '{self.label}' would fit on the samples that it reports on. Omit its `data`."
            )
        return fitting.subset(own), bench.subject.data


def _suited(data: Dataset) -> list[str]:
    unsuited = (
        {"msp", "energy", "smce"} if data.y.dtype.kind == "f" else {"smce"} if data.kind == "table" else set()
    )
    return [name for name in get_args(DetectorName) if name not in unsuited]


class Detectors(DetectorStudy):
    """Each detector alone, against attacks that ignore it and against one that has its score in the loss."""

    method: str = "detectors"

    def run(self, bench: Bench) -> Outcome:
        detectors, scoring = self.prepare(bench, self.false_alarms)
        figures = [one for name in detectors for one in scoring.figures([detectors[name]], name)]
        return Outcome(figures=figures, notes=scoring.notes)


class SafeguardStudy(DetectorStudy):
    """Validation and the detectors in front of the model. They are attacked together, and saved for use."""

    method: str = "safeguard"

    def run(self, bench: Bench) -> Outcome:
        from proofmark.components.defences.safeguard import Safeguard

        detectors, scoring = self.prepare(bench, self.false_alarms / len(self.names(bench.subject.data)))
        safeguard = Safeguard.around(bench.subject, bench.scene.domain, detectors)
        name = re.sub(r"\W", "_", self.label) + ".npz"
        safeguard.save(bench.folder / name)
        answers = [one[:2] for batch in scoring.unseen.batches() for one in safeguard(batch.x)]
        table: list[dict[str, Cell]] = [
            {"status": status, "reason": reason, "samples": count}
            for (status, reason), count in Counter(answers).most_common()
        ]
        invalid = np.array([status == "invalid" for status, _ in answers])
        figures = scoring.figures([*detectors.values()], invalid=invalid)
        return Outcome(
            figures=figures, tables={"Answers on clean data": table}, files=[name], notes=scoring.notes
        )
