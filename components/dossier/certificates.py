"""Files a certificate: a property, and so a record, for each sample and budget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from math import isnan, prod
from typing import Any

import numpy as np
import pandas as pd
import torch

from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Batch
from proofmark.components.dossier.declared import compared
from proofmark.components.dossier.filing import Filing
from proofmark.components.dossier.frozen import Frozen, plainest
from proofmark.components.dossier.manifest import CENTRES, DOMAIN, DOSSIER
from proofmark.components.dossier.refutation import Replayed, replay_examples
from proofmark.components.dossier.regions import BYTES_PER_INPUT, Surroundings, save_domain
from proofmark.components.judge import Judge
from proofmark.components.reporting.originals import save_originals
from proofmark.components.settings import format_level
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain, Threat
from proofmark.components.verification.graph.importer import import_onnx
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.records import (
    RESULTS,
    Answer,
    Counterexample,
    ModelRecord,
    PropertyRecord,
    RegionRecord,
    VerifierRecord,
    product,
)

MOST_INLINE = 64
"""A sample with more values is not spelt out in its record."""
_MOST_OUTPUTS = 1000
MOST_FILES, MOST_BYTES = 1000, 100 * 10**6
_TOLD = ("outcome", "certified_radius", "proven_radius", "broken_radius")
"""The columns that a record's log gives."""
_ANSWERS: dict[str, Answer] = {"proven": "unsat", "broken": "sat"}
_NO_EXAMPLE = Counterexample()
"""Given to each record, as is `RESULTS`, since pydantic would make a deep copy of a default."""
_NOT_WRITTEN = "The file is beyond dossier.vnnlib_files. `proofmark vnnlib` writes it from this dossier."
_PROBABILISTIC = "A statement about the smoothed model, wrong with a chance of {:g}. It is no proof."


def file_certificates(
    filing: Filing,
    questions: Sequence[Certificate],
    conditions: list[Condition],
    subject: Subject,
    domain: Domain,
) -> None:
    asked = list(_asked(questions, conditions))
    save_originals(subject, filing.path(CENTRES))
    save_domain(domain, filing.path(DOMAIN))
    frozen, model = None, ModelRecord(version_hash=filing.version_hash, preprocessing=filing.preprocessing)
    linear = False
    if any(conditions[number].alpha is None for _, number in asked):
        frozen, model = filing.export(
            plainest(subject.model.graph()), "with-preprocessing", filing.preprocessing
        )
        linear = _is_piecewise_linear(frozen, subject, [questions[entry] for entry, _ in asked])
    inputs, outputs = prod(subject.data.shape), subject.judge.outputs(subject.data.batch(slice(1)).x).shape[1]
    files = filing.settings.vnnlib_files
    files = max(1, min(MOST_FILES, MOST_BYTES // (BYTES_PER_INPUT * inputs))) if files is None else files
    boxes = sum(conditions[number].norm == "linf" for _, number in asked)
    for entry, number in asked:
        question, condition = questions[entry], conditions[number]
        assert condition.level is not None
        around = Surroundings(
            Threat(question.norm, condition.level, domain),
            outputs,
            subject.problem.kind,
            getattr(subject.problem, "tolerance", None),
        )
        complete = question.verifier.complete and linear and question.norm == "linf" and domain.grid is None
        budget = _Budget(filing, question, condition, subject, around, frozen, model, complete)
        records = budget.records(-(-files // max(boxes, 1)))
        about = {"kind": "certificate", "entry": entry, "condition": number, "level": condition.level}
        about |= {"inputs": inputs, "outputs": outputs, "counterexamples": budget.examples_file}
        filing.add_goal(budget.name, question, frozen, records, **about)


def _asked(questions: Sequence[Certificate], conditions: list[Condition]) -> Iterator[tuple[int, int]]:
    """The place of each certificate's question, and of its condition."""
    seen = Counter[tuple]()
    for number, one in enumerate(conditions):
        key = one.kind, one.method, one.norm, one.level
        entries = [
            entry
            for entry, question in enumerate(questions)
            if ("certificate", question.method, question.norm) == key[:3] and one.level in question.eps
        ]
        yield from ((entry, number) for entry in entries[seen[key] :][:1])
        seen[key] += 1


def _is_piecewise_linear(frozen: Frozen, subject: Subject, questions: list[Certificate]) -> bool:
    matters = any(question.verifier.complete for question in questions)
    return matters and import_onnx(frozen.proto, (1, *subject.data.shape)).network.piecewise_linear


@dataclass
class _Budget:
    filing: Filing
    question: Certificate
    condition: Condition
    subject: Subject
    around: Surroundings
    frozen: Frozen | None
    model: ModelRecord
    complete: bool

    @cached_property
    def name(self) -> str:
        return f"{self.question.method} {self.question.norm} {format_level(self.around.threat.eps)}"

    @cached_property
    def examples_file(self) -> str | None:
        name = f"{DOSSIER}/counterexamples/{self.filing.stem(self.name)}.npz"
        return name if self._decides and self.condition.examples else None

    @cached_property
    def _decides(self) -> bool:
        """Whether its verdicts are about a property at all."""
        return self.condition.alpha is None and not self.around.states_nothing

    def records(self, files: int) -> Iterator[list[PropertyRecord]]:
        """Batch by batch. The first `files` samples get a VNN-LIB file."""
        columns, done = self.condition.columns, 0
        told = {name: columns[name] for name in ("verdict", "seconds", *_TOLD) if name in columns}
        table = pd.DataFrame(told, columns["index"])
        examples = self.condition.examples if self.examples_file else {}
        if self.examples_file:
            index = sorted(examples)
            x = np.array([examples[position] for position in index], np.float32)
            np.savez(self.filing.path(self.examples_file), index=np.array(index, np.int64), x=x)
        for batch in self.subject.data.batches():
            rows, replayed = table.loc[batch.position].to_dict("index"), self._replayed(batch, examples)
            found = list[PropertyRecord]()
            for position, x, y in zip(batch.position.tolist(), batch.x.numpy(), batch.y.numpy(), strict=True):
                region = self._region(position, x, y, done + len(found) < files)
                record, distance = self._record(region, rows[position]), None
                if record.result == "falsified" and position in replayed:
                    outcome, distance = replayed[position]
                    record = self._with_example(record, examples[position], outcome)
                elif record.result == "falsified":
                    record = record.set_aside("The counterexample was not kept, so it cannot be replayed.")
                found.append(
                    compared(record, self.filing.settings.declared, distance, scales=self.around.scales)
                )
            done += len(found)
            yield found

    def _replayed(self, batch: Batch, examples: dict[int, np.ndarray]) -> dict[int, tuple[Replayed, float]]:
        rows = [row for row, position in enumerate(batch.position.tolist()) if position in examples]
        if not rows or self.frozen is None:
            return {}
        positions, x, threat = batch.position[rows].tolist(), batch.x[rows], self.around.threat
        points = torch.from_numpy(np.array([examples[position] for position in positions], np.float32))
        outcomes = replay_examples(
            threat, Judge(self.frozen.model, self.subject.problem), x, batch.y[rows], points
        )
        return dict(
            zip(positions, zip(outcomes, threat.distance(x, points).tolist(), strict=True), strict=True)
        )

    def _region(self, position: int, x: np.ndarray, y: np.ndarray, with_file: bool) -> RegionRecord:
        alpha, name, digest = self.condition.alpha, None, None
        note = self.around.obstacle if alpha is None else _PROBABILISTIC.format(alpha)
        if note is None and with_file:
            name = f"{DOSSIER}/properties/{self.filing.stem(self.name)}/sample-{position}.vnnlib"
            self.filing.path(name).write_bytes(content := self.around.vnnlib(x, y))
            self.filing.add_instance(self.model, name, self.question.timeout)
            digest = sha256(content).hexdigest()
        return RegionRecord(
            centre_sample=x.ravel().tolist() if x.size <= MOST_INLINE else None,
            sample=position,
            norm=self.question.norm,
            half_width=self.around.threat.eps,
            output_condition=self.around.condition(y),
            property_file=name,
            property_hash=digest,
            region_hash=self.around.hash(x, y),
            note=note or (self.around.caveat if name else _NOT_WRITTEN),
        )

    def _record(self, region: RegionRecord, row: dict[str, Any]) -> PropertyRecord:
        seconds, verdict = row.get("seconds"), row.get("verdict") if self._decides else None
        late = self._decides and seconds is not None and seconds >= self.question.timeout
        answer = _ANSWERS.get(str(verdict)) or ("timeout" if late else "unknown")
        verifier = VerifierRecord(
            name=f"{product()} ({self.question.method})",
            method="complete" if self.complete else "incomplete",
            time_limit_s=self.question.timeout,
            run_time_s=seconds,
            answer=answer,
            answer_mapping=RESULTS,
        )
        if self.condition.alpha is not None:
            verifier = verifier.model_copy(update={"method": "probabilistic", "assumes": region.note})
        facts = {name: row[name] for name in _TOLD if name in row}
        log = [
            f"{name}: {value}" for name, value in facts.items() if isinstance(value, str) or not isnan(value)
        ]
        return PropertyRecord(
            property_id=f"{self.name}, sample {region.sample}",
            goal="The answer stays correct around the sample.",
            region=region,
            model=self.model,
            verifier=verifier,
            result=RESULTS[answer],
            counterexample=_NO_EXAMPLE,
            run_log=[*log, f"result: {answer}"],
            recorded_by=self.filing.recorded_by,
        )

    def _with_example(self, record: PropertyRecord, point: np.ndarray, replayed: Replayed) -> PropertyRecord:
        assert replayed.outputs is not None
        example = Counterexample(
            input=point.ravel().tolist() if point.size <= MOST_INLINE else None,
            file=self.examples_file,
            replayed_output=replayed.outputs.tolist() if replayed.outputs.size <= _MOST_OUTPUTS else None,
            violation_confirmed=True,
        )
        record = record.model_copy(update={"counterexample": example})
        if replayed.fault:
            return record.set_aside(replayed.fault)
        return record.logging("it ties in the exported model, to within rounding") if replayed.tie else record
