"""A dossier as it is read back. It needs nothing outside its run folder."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from shutil import copyfile

import numpy as np

from proofmark.components.dossier.closing import write_instances
from proofmark.components.dossier.frozen import Frozen
from proofmark.components.dossier.manifest import CENTRES, DOMAIN, MANIFEST, Goal, Manifest
from proofmark.components.dossier.regions import Surroundings, open_domain
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed
from proofmark.components.models.onnx_runtime import read_onnx
from proofmark.components.progress import progress
from proofmark.components.reporting.originals import Originals, open_originals
from proofmark.components.reporting.stored import inside
from proofmark.components.threat import Threat
from proofmark.components.verification.records import PropertyRecord


@dataclass
class Dossier:
    folder: Path
    """The run folder."""
    manifest: Manifest
    _models: dict[str, Frozen] = field(default_factory=dict)

    @classmethod
    def open(cls, folder: Path) -> Dossier:
        with blamed(f"{folder / MANIFEST} cannot be read"):
            return cls(folder, Manifest.model_validate_json(inside(folder, MANIFEST).read_bytes()))

    def path(self, name: str | None) -> Path:
        return inside(self.folder, str(name))

    def records(self, goal: Goal) -> Iterator[PropertyRecord]:
        with self.path(goal.records).open("rb") as file:
            yield from map(PropertyRecord.model_validate_json, file)

    def frozen(self, goal: Goal) -> Frozen:
        name = str(goal.model.exported_file)
        if name not in self._models:
            self._models[name] = Frozen(read_onnx(self.path(name)))
        return self._models[name]

    @cached_property
    def centres(self) -> Originals:
        return open_originals(self.folder, CENTRES)

    def surroundings(self, goal: Goal) -> Surroundings:
        assert goal.level is not None and goal.outputs is not None
        threat = Threat(goal.question["norm"], goal.level, open_domain(self.path(DOMAIN)))
        return Surroundings(threat, goal.outputs, self.centres.problem, self.manifest.tolerance)

    def counterexamples(self, goal: Goal) -> dict[int, np.ndarray]:
        if goal.counterexamples is None:
            return {}
        with np.load(self.path(goal.counterexamples)) as file:
            return dict(zip(file["index"].tolist(), file["x"], strict=True))

    def write_vnnlib(self, out: Path) -> int:
        """Every L∞ property of the certificates as a competition's folder. Returns their number."""
        with blamed(f"The dossier in {self.folder} cannot be written out"):
            stated = [one for one in self.manifest.goals if one.kind == "certificate"]
            goals = [one for one in stated if not self.surroundings(one).obstacle]
            if not goals:
                raise InputError(f"The dossier in {self.folder} has no certificate that VNN-LIB can state.")
            copyfile(self.path(goals[0].model.exported_file), out / "model.onnx")
            instances = [
                row for number, goal in enumerate(goals, 1) for row in self._instances(goal, number, out)
            ]
            write_instances(out / "instances.csv", instances)
        return len(instances)

    def _instances(self, goal: Goal, number: int, out: Path) -> Iterator[tuple[str, str, str]]:
        around, data = self.surroundings(goal), self.centres.data
        folder = f"{number:03}-{around.threat.eps:.6g}"
        (out / folder).mkdir()
        with progress(goal.name, len(data)) as advance:
            for batch in data.batches():
                for position, x, y in zip(
                    batch.position.tolist(), batch.x.numpy(), batch.y.numpy(), strict=True
                ):
                    name = f"{folder}/sample-{int(position)}.vnnlib"
                    (out / name).write_bytes(around.vnnlib(x, y))
                    yield "model.onnx", name, f"{goal.question['timeout']:g}"
                advance(len(batch.x))
