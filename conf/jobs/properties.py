"""One VNN-LIB property as a job."""

from __future__ import annotations

import json
from pathlib import Path

from proofmark.components.errors import InputError
from proofmark.components.shards.packing import Files
from proofmark.components.verification.properties import check_property
from proofmark.components.verification.questions import Property
from proofmark.components.verification.records import PropertyRecord
from proofmark.components.verification.vnnlib import read_vnnlib
from proofmark.conf.intake import device_of
from proofmark.conf.jobs.job import Desk, Job
from proofmark.conf.jobs.sweeps import bounds_suit_gpu


class PropertyJob(Job):
    """One property of the input `source`."""

    question: Property
    digest: str
    """Of the file as the run parsed it."""

    @property
    def label(self) -> str:
        return self.question.property_id

    def suits_gpu(self, desk: Desk) -> bool:
        return bounds_suit_gpu(self.question, desk, desk.inputs["source"].onnx)

    def run(self, desk: Desk, checkpoints: Path) -> PropertyRecord:
        parsed = desk.parsed.get(self.question.vnnlib) or read_vnnlib(self.question.vnnlib)
        if parsed.digest != self.digest:
            raise InputError(f"{self.question.vnnlib.name} changed while the run was using it. Run it again.")
        source = desk.inputs["source"].taking(*parsed.hull())
        return check_property(self.question, source.onnx(), source.run, device_of(desk.spec), parsed)

    def to_files(self, result: PropertyRecord) -> Files:
        # Unlike pydantic's JSON, Python's keeps an infinite output.
        return {"record.json": json.dumps(result.model_dump()).encode()}

    def from_files(self, files: Files) -> PropertyRecord:
        record = json.loads(files["record.json"])
        record["region"]["property_file"] = str(self.question.vnnlib)  # A worker read its own copy.
        return PropertyRecord.model_validate(record)
