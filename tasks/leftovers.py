"""What runs on this machine left undone because they were killed, or because MLflow was down."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from proofmark.conf.jobs.workspace import abandoned, drop_note, read_note
from proofmark.tasks.tracking import Tracker, connect

if TYPE_CHECKING:
    from mlflow import MlflowClient


def settle_dead_runs() -> None:
    """What cannot be settled now, such as a run of another MLflow store, is tried again next time."""
    for folder in abandoned():
        if note := read_note(folder):
            with suppress(Exception):
                _settle_mlflow(connect(), note)
                crash_run(UUID(note["flow_run"]))
                drop_note(folder)


def _settle_mlflow(client: MlflowClient, note: dict[str, str]) -> None:
    tracker = Tracker(client, note["mlflow_run"])
    status, folder = client.get_run(tracker.run_id).info.status, Path(note["folder"])
    if "complete" in note and (folder / "result.json").is_file():
        _upload(tracker, folder)
    elif status == "RUNNING":
        tracker.finish("KILLED")
    if "exchanged" in note:
        from proofmark.tasks.exchange import discard_mailboxes

        discard_mailboxes(client, tracker.run_id)
    with suppress(OSError):  # A draft that holds anything stays.
        Path(note["draft"]).rmdir()


def _upload(tracker: Tracker, folder: Path) -> None:
    from proofmark.components.reporting.result import Result
    from proofmark.components.reporting.stored import read_spec

    result = Result.model_validate_json((folder / "result.json").read_bytes())
    if result.mlflow_run_id == tracker.run_id:  # Another run may have taken the folder's name since.
        result.folder = folder
        tracker.log_result(read_spec(folder), result)
    tracker.finish("FINISHED")


def crash_run(flow_run_id: UUID) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        state, died = client.read_flow_run(flow_run_id).state, "Its process died."
        if state and not state.is_final():
            client.set_flow_run_state(flow_run_id, Crashed(message=died), force=True)
        open_tasks = TaskRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}})
        of_run = FlowRunFilter.model_validate({"id": {"any_": [flow_run_id]}})
        for task in client.read_task_runs(flow_run_filter=of_run, task_run_filter=open_tasks):
            client.set_task_run_state(task.id, Crashed(message=died), force=True)
