"""What a job is, and what it is done at."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from proofmark.components.settings import Settings
from proofmark.components.shards.packing import Files
from proofmark.components.verification.specification import Specification
from proofmark.conf.spec import Spec

T = TypeVar("T")
LogMetrics = Callable[[Mapping[str, float | None], int], None]


class Desk:
    """The opened models and data of some jobs: the run's own objects, or a worker's rebuilt ones."""

    def __init__(self, spec: Spec, inputs: dict[str, Any], log_metrics: LogMetrics) -> None:
        self.spec, self.inputs, self.log_metrics = spec, inputs, log_metrics
        self.parsed: dict[Path, Specification] = {}
        """Property files that this process has read already."""
        self._prepared: dict[str, tuple[object, Any]] = {}

    def prepared(self, slot: str, what: object, make: Callable[[], T]) -> T:
        """What consecutive jobs share. A slot keeps only the latest, so that memory does not grow."""
        if slot not in self._prepared or self._prepared[slot][0] != what:
            self._prepared.pop(slot, None)
            self._prepared[slot] = what, make()
        return self._prepared[slot][1]


class Job(Settings):
    """Its fields, with the desk's spec and inputs, decide its result. Subclasses live in this package."""

    @property
    def label(self) -> str:
        raise NotImplementedError

    @property
    def weight(self) -> int:
        """Its share of a progress bar."""
        return 1

    def suits_gpu(self, desk: Desk) -> bool:
        return False

    def run(self, desk: Desk, checkpoints: Path) -> Any:
        """`checkpoints` holds what an interrupted attempt at this job left there. It may not exist yet."""
        raise NotImplementedError

    def to_files(self, result: Any) -> Files:
        return result

    def from_files(self, files: Files) -> Any:
        return files

    def trim(self, desk: Desk, result: Any) -> bool:
        """Drop what earlier jobs have made needless. Returns whether there was any."""
        return False


class FolderJob(Job):
    """Long work for a GPU, whose result is some files."""

    def write(self, desk: Desk, out: Path, checkpoints: Path) -> None:
        raise NotImplementedError

    def suits_gpu(self, desk: Desk) -> bool:
        return True

    def run(self, desk: Desk, checkpoints: Path) -> Files:
        checkpoints.mkdir(exist_ok=True)
        with TemporaryDirectory() as out:
            self.write(desk, Path(out), checkpoints)
            return {file.name: file.read_bytes() for file in Path(out).iterdir()}
