"""Replays the records of one budget of a certificate, against the regions as the records state them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256

import numpy as np
import torch

from proofmark.components.data.dataset import Batch
from proofmark.components.dossier.refutation import replay_examples
from proofmark.components.dossier.regions import Surroundings
from proofmark.components.replay.findings import Fault, Replay
from proofmark.components.replay.properties import PROOFS, Proving, count_counterexample, unproven
from proofmark.components.subject import Subject
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.records import PropertyRecord

_NOT_OF_THE_SAMPLES = "the records are not of the saved samples"


@dataclass
class BudgetReplay:
    replay: Replay
    subject: Subject
    """The exported model, and the saved samples."""
    around: Surroundings
    examples: dict[int, np.ndarray]
    records: dict[int, PropertyRecord] = field(default_factory=dict)
    distances: dict[int, float] = field(default_factory=dict)
    """Of each confirmed counterexample. These two are of the current batch."""

    def run(
        self, records: Iterator[PropertyRecord], question: dict, proving: Proving
    ) -> Iterator[tuple[PropertyRecord, float | None]]:
        """Gives each record back, with its counterexample's distance."""
        proven: dict[int, str] = {}
        for batch in self.subject.data.batches():
            positions = batch.position.tolist()
            self.records, self.distances = dict(zip(positions, records, strict=False)), {}
            if [record.region.sample for record in self.records.values()] != positions:
                raise ValueError(_NOT_OF_THE_SAMPLES)
            xs, ys = batch.x.numpy(), batch.y.numpy()
            standing = {
                row: record.result
                for row, record in enumerate(self.records.values())
                if self._stands(record, xs[row], np.asarray(ys[row]))
            }
            self._counterexamples(batch, [row for row in standing if standing[row] == "falsified"])
            right = self._centres(batch, [row for row in standing if standing[row] == "proven"])
            if right and proving.repeats(self.replay):
                proven |= {position: self.records[position].property_id for position in right}
            yield from ((record, self.distances.get(position)) for position, record in self.records.items())
        if next(records, None):
            raise ValueError(_NOT_OF_THE_SAMPLES)
        if proven:
            threat = self.around.threat
            self._prove(
                Certificate(norm=threat.norm, eps=(threat.eps,), **proving.settings(question)), proven
            )

    def _stands(self, record: PropertyRecord, x: np.ndarray, y: np.ndarray) -> bool:
        region = record.region
        files = filter(None, (region.property_file, record.counterexample.file))
        cause = " ".join(filter(None, map(self.replay.changes.get, files)))
        if region.region_hash != self.around.hash(x, y):
            cause = "Its sample, label, budget or constraints have changed."
        if cause:
            self.replay.faults.append(Fault(record.property_id, "stale", cause))
            return False
        self.replay.checked["hashes of regions"] += 1
        if region.property_file:
            if sha256(self.around.vnnlib(x, y)).hexdigest() != region.property_hash:
                self.replay.fail(record.property_id, "Its VNN-LIB file does not state its property.")
                return False
            self.replay.checked["VNN-LIB files that state their record's property"] += 1
        return True

    def _counterexamples(self, batch: Batch, rows: list[int]) -> None:
        if not rows:
            return
        positions, x, threat = batch.position[rows].tolist(), batch.x[rows], self.around.threat
        points = torch.from_numpy(np.array([self.examples[position] for position in positions], np.float32))
        outcomes = replay_examples(threat, self.subject.judge, x, batch.y[rows], points)
        for position, outcome, distance in zip(
            positions, outcomes, threat.distance(x, points).tolist(), strict=True
        ):
            count_counterexample(self.replay, outcome)
            if outcome.fault:
                self.replay.fail(self.records[position].property_id, outcome.fault)
            else:
                self.distances[position] = distance

    def _centres(self, batch: Batch, rows: list[int]) -> list[int]:
        """The positions of those that the model gets right, as any proof implies."""
        if not rows:
            return []
        right = self.subject.problem.correct(self.subject.judge.outputs(batch.x[rows]), batch.y[rows]).numpy()
        self.replay.checked["proven samples that the model answers correctly"] += int(right.sum())
        for position in batch.position[rows][~right]:
            self.replay.fail(self.records[position].property_id, unproven(True, 0))
        return batch.position[rows][right].tolist()

    def _prove(self, question: Certificate, names: dict[int, str]) -> None:
        data = self.subject.data
        chosen = Subject(
            self.subject.model, data.subset(np.isin(data.position, list(names))), self.subject.problem
        )
        [again] = question.certify(chosen, self.around.threat.domain)
        for position, verdict in zip(
            again.columns["index"].tolist(), again.columns["verdict"].tolist(), strict=True
        ):
            self.replay.checked[PROOFS] += verdict == "proven"
            if verdict != "proven":
                self.replay.fail(names[position], unproven(verdict == "broken", question.timeout))
