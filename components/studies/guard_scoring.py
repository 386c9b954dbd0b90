"""The figures of a model behind detectors: on clean data, under attack, and on unfamiliar inputs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.metric import Rows
from proofmark.components.assessment.metrics import Measurement
from proofmark.components.data.dataset import Dataset
from proofmark.components.defences.detectors import Detector
from proofmark.components.defences.guard import guarded
from proofmark.components.defences.trial import ADAPTIVE, Examples, Reading, Trial, read
from proofmark.components.studies.bench import Bench
from proofmark.components.studies.methods.ood import separation
from proofmark.components.studies.statistics import SEPARATION, SHARE
from proofmark.components.studies.study import Study
from proofmark.components.subject import Subject

Figures = Iterator[Measurement]


@dataclass(frozen=True)
class Scoring:
    study: Study
    bench: Bench
    unseen: Dataset
    """The samples that no detector was fitted on. The trial attacks some of them."""
    trial: Trial
    unfamiliar: Dataset | None

    def figures(
        self, detectors: list[Detector], name: str = "", invalid: np.ndarray | bool = False
    ) -> list[Measurement]:
        """`invalid` marks the unseen samples that validation refuses."""
        defended = guarded(self.trial.subject, detectors)
        clean, evading = read(defended, self.unseen), self.trial.evading(defended)
        accepted = ~(clean.refused | invalid)
        found = [*self._on_clean_data(name, accepted), *self._under_attack(name, accepted, evading)]
        for kind, examples in (self.trial.oblivious | {ADAPTIVE: self.trial.breakable | evading}).items():
            found += self._detection(_part(name, kind), clean, read(defended, examples)) if examples else ()
        return [*found, *self._on_unfamiliar_inputs(name, clean, defended)]

    @property
    def notes(self) -> list[str]:
        blind = "The model has no gradients, so only random search attacked it. A stronger attacker may do better."
        return [] if self.trial.disturber.attacks else [blind]

    def _on_clean_data(self, name: str, accepted: np.ndarray) -> Figures:
        position = self.unseen.position
        right = self.bench.clean.rows.set_index("index").loc[position, "correct"].to_numpy()
        columns = {"rejected": ~accepted, "correct": right & accepted}
        self.bench.record(_part(self.study.label, name, "clean"), None, [(position, columns)])
        yield self._share("coverage", name, accepted, position)
        if accepted.any():
            yield self._share("accepted_accuracy", name, right[accepted], position[accepted])

    def _under_attack(self, name: str, accepted: np.ndarray, evading: Examples) -> Figures:
        trial, position = self.trial, self.trial.subject.data.position
        held = trial.survivors(evading) & np.isin(position, self.unseen.position[accepted])
        rows = [(position, {"correct": held})]
        self.bench.record(_part(self.study.label, name, ADAPTIVE), trial.disturber.eps, rows)
        yield self._share("guarded_accuracy", name, held, position)
        yield self._share("unguarded_accuracy", name, trial.survivors(trial.breakable | evading), position)

    def _on_unfamiliar_inputs(self, name: str, clean: Reading, defended: Subject) -> Figures:
        if (others := self.unfamiliar) is None:
            return
        yield from self._detection(_part(name, "unfamiliar"), clean, read(defended, others))
        rows = np.random.default_rng(self.bench.seed).permutation(len(others))[: len(self.trial.subject.data)]
        smuggled = self.trial.smuggled(defended, others.subset(np.sort(rows)))
        yield self._share("detection_rate", _part(name, f"unfamiliar, {ADAPTIVE}"), ~smuggled)

    def _detection(self, part: str, clean: Reading, suspects: Reading) -> Figures:
        yield self._share("detection_rate", part, suspects.refused)
        yield self.study.measured(
            "detection_auroc", SEPARATION, separation(-clean.loudest, -suspects.loudest), part
        )

    def _share(
        self, metric: str, part: str, values: np.ndarray, position: np.ndarray | None = None
    ) -> Measurement:
        """With their positions in the spec's data, samples of one group are resampled together."""
        index, units = (np.arange(len(values)), None) if position is None else (position, self.bench.units)
        return self.study.measured(metric, SHARE, View(Rows({"index": index, "value": values}), units), part)


def _part(*words: str) -> str:
    return ": ".join(filter(None, words))
