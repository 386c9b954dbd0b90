"""The results of finished jobs."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from proofmark.components.shards.packing import unzipped, zipped
from proofmark.conf.jobs.job import Desk, Job
from proofmark.conf.jobs.workspace import Workspace, remove


class Shelf:
    """Results by key, in a workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def path(self, key: str) -> Path:
        return self._workspace.place(f"{key}.zip")

    def has(self, key: str) -> bool:
        """A file that a power cut has damaged does not count."""
        try:
            unzipped(self.path(key).read_bytes())
        except (OSError, BadZipFile, EOFError, ValueError, NotImplementedError):
            return False
        return True

    def result(self, key: str, job: Job, desk: Desk) -> Any:
        """Does the job unless its result is here."""
        kept = self.has(key)
        result = (
            job.from_files(unzipped(self.path(key).read_bytes()))
            if kept
            else job.run(desk, self.checkpoints(key))
        )
        if job.trim(desk, result) or not kept:
            self.put(key, zipped(job.to_files(result)))
        return result

    def put(self, key: str, content: bytes) -> None:
        self._workspace.write(f"{key}.zip", content)
        remove(self.checkpoints(key))

    def checkpoints(self, key: str) -> Path:
        return self._workspace.place(f"{key}.checkpoints")
