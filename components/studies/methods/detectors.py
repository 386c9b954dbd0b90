"""Detectors of adversarial and unfamiliar input, alone and together in a safeguard."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, get_args

import numpy as np
from pydantic import Field, PositiveInt

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.metric import Rows
from proofmark.components.data.sampling import sample, split
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.settings import Norm, Number, OneOrMany
from proofmark.components.studies.methods.ood import separation
from proofmark.components.studies.statistics import SEPARATION, SHARE
from proofmark.components.studies.study import Cell, Outcome, Study

if TYPE_CHECKING:
    from proofmark.components.assessment.metrics import Measurement
    from proofmark.components.data.dataset import Dataset
    from proofmark.components.defences.detectors import Detector
    from proofmark.components.defences.trial import Trial
    from proofmark.components.studies.bench import Bench
    from proofmark.components.subject import Subject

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
            return f"The detector '{unsuited[0]}' does not suit this model and data. These do: {', '.join(_suited(data))}."
        return super().obstacle(data)

    def names(self, data: Dataset) -> list[str]:
        return [
            name
            for name in _suited(data)
            if name in self.detectors or (not self.detectors and name != "energy")
        ]

    def prepare(self, bench: Bench, false_alarms: float) -> tuple[dict[str, Detector], Dataset, Trial]:
        """The fitted detectors, the samples that they have not seen, and the attacks on some of those."""
        from proofmark.components.defences.examples import Disturber
        from proofmark.components.defences.fitting import fit_detectors
        from proofmark.components.defences.trial import Trial

        subject, seed = bench.subject, bench.seed
        if "accuracy" not in subject.problem.metrics:
            raise InputError(
                f"The study '{self.label}' must know what a wrong value is. Set the spec's tolerance."
            )
        fitting, unseen = (
            (bench.open_data(self.data), subject.data) if self.data else split(subject.data, 0.5, seed)
        )
        disturber = Disturber(subject, bench.scene.constraints, self.norm, self.eps, seed)
        detectors = fit_detectors(self.names(subject.data), fitting, subject, disturber, false_alarms, seed)
        attacked = replace(subject, data=sample(unseen, self.samples, "class", seed))
        return detectors, unseen, Trial(attacked, disturber, self.steps)

    def assess(
        self,
        bench: Bench,
        defended: Subject,
        unseen: Dataset,
        trial: Trial,
        name: str = "",
        invalid: np.ndarray | bool = False,
    ) -> list[Measurement]:
        """Its figures on clean data, under each attack, and on unfamiliar inputs."""
        from proofmark.components.defences.trial import ADAPTIVE, read

        def part(words: str) -> str:
            return ": ".join(filter(None, (name, words)))

        clean, attacked = read(defended, unseen), trial.subject.data.position
        rows = bench.clean.rows.set_index("index")
        right, accepted = rows.loc[unseen.position, "correct"].to_numpy(), ~(clean.refused | invalid)
        bench.record(
            f"{self.label}: {part('clean')}",
            None,
            [(unseen.position, {"rejected": ~accepted, "correct": right & accepted})],
        )
        figures = self._share(bench, "coverage", unseen.position, accepted, name)
        figures += self._share(bench, "accepted_accuracy", unseen.position[accepted], right[accepted], name)
        evading = trial.evading(defended)
        held = trial.survivors(evading) & np.isin(attacked, unseen.position[accepted])
        bench.record(f"{self.label}: {part(ADAPTIVE)}", self.eps, [(attacked, {"correct": held})])
        figures += self._share(bench, "guarded_accuracy", attacked, held, name)
        figures += self._share(
            bench, "unguarded_accuracy", attacked, trial.survivors(trial.breakable | evading), name
        )
        suspects = {
            kind: found
            for kind, found in (trial.oblivious | {ADAPTIVE: trial.breakable | evading}).items()
            if found
        }
        readings = {kind: read(defended, found) for kind, found in suspects.items()}
        if self.unfamiliar:
            readings["unfamiliar"] = read(defended, others := bench.open_data(self.unfamiliar))
            few = others.subset(
                np.sort(np.random.default_rng(bench.seed).permutation(len(others))[: self.samples])
            )
            figures += self._share(
                None,
                "detection_rate",
                few.position,
                ~trial.smuggled(defended, few),
                part("unfamiliar, adaptive"),
            )
        for kind, reading in readings.items():
            figures += self._share(
                None, "detection_rate", np.arange(len(reading.refused)), reading.refused, part(kind)
            )
            figures.append(
                self.measured(
                    "detection_auroc", SEPARATION, separation(-clean.loudest, -reading.loudest), part(kind)
                )
            )
        return figures

    def _share(
        self, bench: Bench | None, name: str, index: np.ndarray, values: np.ndarray, part: str
    ) -> list[Measurement]:
        view = View(Rows({"index": index, "value": values}), bench.units if bench else None)
        return [self.measured(name, SHARE, view, part)] if len(index) else []


def _suited(data: Dataset) -> list[str]:
    unsuited = (
        {"msp", "energy", "smce"} if data.y.dtype.kind == "f" else {"smce"} if data.kind == "table" else set()
    )
    return [name for name in get_args(DetectorName) if name not in unsuited]


class Detectors(DetectorStudy):
    """Each detector alone, against attacks that ignore it and against one that has its score in the loss."""

    method: str = "detectors"

    def run(self, bench: Bench) -> Outcome:
        from proofmark.components.defences.guard import guarded

        detectors, unseen, trial = self.prepare(bench, self.false_alarms)
        outcome = Outcome()
        for name, detector in detectors.items():
            outcome.figures += self.assess(bench, guarded(trial.subject, [detector]), unseen, trial, name)
        return outcome


class SafeguardStudy(DetectorStudy):
    """Validation and the detectors in front of the model. They are attacked together, and saved for use."""

    method: str = "safeguard"

    def run(self, bench: Bench) -> Outcome:
        from proofmark.components.defences.guard import guarded
        from proofmark.components.defences.safeguard import Safeguard

        detectors, unseen, trial = self.prepare(
            bench, self.false_alarms / len(self.names(bench.subject.data))
        )
        safeguard = Safeguard.around(bench.subject, bench.scene.domain, detectors)
        name = re.sub(r"\W", "_", self.label) + ".npz"
        safeguard.save(bench.folder / name)
        answers = Counter(
            (one.status, one.reason) for batch in unseen.batches() for one in safeguard(batch.x)
        )
        table: list[dict[str, Cell]] = [
            {"status": status, "reason": reason, "samples": count}
            for (status, reason), count in answers.most_common()
        ]
        invalid = np.concatenate([safeguard.invalid(batch.x) for batch in unseen.batches()])
        figures = self.assess(
            bench, guarded(trial.subject, [*detectors.values()]), unseen, trial, invalid=invalid
        )
        return Outcome(figures=figures, tables={"Answers on clean data": table}, files=[name])
