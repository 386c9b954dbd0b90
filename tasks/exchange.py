"""Inputs and results on their way between machines, through MLflow."""

from __future__ import annotations

import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from filelock import FileLock

from proofmark.components.errors import Outage
from proofmark.conf.home import home
from proofmark.conf.jobs.files import Bundle
from proofmark.tasks.tracking import experiment_id_of, needing_mlflow

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "proofmark-jobs"
_ARCHIVE = "files.tar"


def store_inputs(client: MlflowClient, bundles: Iterable[Bundle]) -> None:
    """Each content is uploaded once, whatever its path and however many runs read it."""
    with needing_mlflow(), FileLock(home() / "upload.lock"):
        for bundle in bundles:
            if _holder_of(client, bundle.digest) is None:
                with TemporaryDirectory() as scratch:
                    bundle.pack(Path(scratch, _ARCHIVE))
                    holder = _new_run(client, f"input {bundle.files[0].name}", {})
                    client.log_artifact(holder, str(Path(scratch, _ARCHIVE)))
                client.set_tag(
                    holder, "sha256", bundle.digest
                )  # Last, so that half an upload is never found.


def fetch_inputs(client: MlflowClient, files: Iterable[tuple[str, str]], root: Path) -> None:
    """Unpack each digest's files into its folder, below `root`."""
    for digest, folder in files:
        target = (root / folder.lstrip("/")).resolve()
        with needing_mlflow(), TemporaryDirectory() as scratch:
            holder = _holder_of(client, digest)
            if holder is None or not target.is_relative_to(root.resolve()):
                raise Outage("A worker cannot find the run's inputs. Give both one MLFLOW_TRACKING_URI.")
            with tarfile.open(client.download_artifacts(holder, _ARCHIVE, scratch)) as archive:
                archive.extractall(target, filter="data")


class Mailbox:
    """An MLflow run that holds one order and its results, until they are collected."""

    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client, self.run_id = client, run_id

    @classmethod
    def create(cls, client: MlflowClient, owner: str) -> Mailbox:
        with needing_mlflow():
            return cls(client, _new_run(client, "jobs", {"proofmark.owner": owner}))

    def put(self, name: str, content: bytes) -> None:
        with needing_mlflow(), TemporaryDirectory() as scratch:
            Path(scratch, name).write_bytes(content)
            self._client.log_artifact(self.run_id, str(Path(scratch, name)))

    def get(self, name: str) -> bytes:
        with needing_mlflow(), TemporaryDirectory() as scratch:
            return Path(self._client.download_artifacts(self.run_id, name, scratch)).read_bytes()

    def tell(self, name: str, value: str) -> None:
        with needing_mlflow():
            self._client.set_tag(self.run_id, name, value[:5000])

    def news(self) -> dict[str, str]:
        with needing_mlflow():
            return self._client.get_run(self.run_id).data.tags

    def discard(self) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        with suppress(Exception):  # A server may forbid deleting, which costs only space.
            address = self._client.get_run(self.run_id).info.artifact_uri
            get_artifact_repository(address, tracking_uri=self._client.tracking_uri).delete_artifacts()
            self._client.delete_run(self.run_id)


def discard_mailboxes(client: MlflowClient, owner: str) -> None:
    for run_id in _runs_tagged(client, "proofmark.owner", owner):
        Mailbox(client, run_id).discard()


def _new_run(client: MlflowClient, name: str, tags: dict[str, str]) -> str:
    """Ended at once: it only holds files, and must not look as if it ran."""
    run_id = client.create_run(experiment_id_of(client, EXPERIMENT), tags=tags, run_name=name).info.run_id
    client.set_terminated(run_id)
    return run_id


def _holder_of(client: MlflowClient, digest: str) -> str | None:
    return next(iter(_runs_tagged(client, "sha256", digest)), None)


def _runs_tagged(client: MlflowClient, tag: str, value: str) -> list[str]:
    experiment = client.get_experiment_by_name(EXPERIMENT)
    if experiment is None or not value.isalnum():
        return []
    return [
        one.info.run_id for one in client.search_runs([experiment.experiment_id], f"tags.`{tag}` = '{value}'")
    ]
