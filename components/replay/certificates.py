"""Replays the records of one budget of a certificate, against the regions as the records state them."""

from __future__ import annotations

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


@dataclass
class BudgetReplay:
    replay: Replay
    subject: Subject
    """The exported model, and the saved samples."""
    around: Surroundings
    records: dict[int, PropertyRecord]
    examples: dict[int, np.ndarray]
    distances: dict[int, float] = field(default_factory=dict)
    """Of each confirmed counterexample."""

    def run(self, question: dict, proving: Proving) -> None:
        if self.records.keys() != set(self.subject.data.position.tolist()):
            raise ValueError("the records are not of the saved samples")
        proven = []
        for batch in self.subject.data.batches():
            standing = [row for row in range(len(batch.x)) if self._stands(batch, row)]
            results = {row: self.records[batch.position[row]].result for row in standing}
            self._counterexamples(batch, [row for row in standing if results[row] == "falsified"])
            proven += self._centres(batch, [row for row in standing if results[row] == "proven"])
        if proven and (settings := proving.settings(self.replay, question)):
            threat = self.around.threat
            self._prove(Certificate(norm=threat.norm, eps=(threat.eps,), **settings), proven)

    def _stands(self, batch: Batch, row: int) -> bool:
        record, x, y = self.records[batch.position[row]], batch.x[row].numpy(), batch.y[row].numpy()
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

    def _prove(self, question: Certificate, positions: list[int]) -> None:
        data = self.subject.data
        chosen = Subject(
            self.subject.model, data.subset(np.isin(data.position, positions)), self.subject.problem
        )
        [again] = question.certify(chosen, self.around.threat.domain)
        for position, verdict in zip(again.rows["index"], again.rows["verdict"], strict=True):
            self.replay.checked[PROOFS] += verdict == "proven"
            if verdict != "proven":
                self.replay.fail(
                    self.records[position].property_id, unproven(verdict == "broken", question.timeout)
                )
