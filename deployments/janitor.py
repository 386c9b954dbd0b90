"""Closes what a dead run leaves open: Prefect ends the run itself, but not its tasks, children or MLflow runs."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.states import Cancelled, Cancelling, Crashed

from proofmark.tasks.leftovers import crash_run
from proofmark.tasks.step import TAG
from proofmark.tasks.tracking import connect

SILENCE = timedelta(minutes=10)
"""For runs that the automation cannot see: killed before their first heartbeat, or before it existed."""
GRACE = timedelta(seconds=5)
"""A task's last state arrives a little after its flow's."""

_OPEN = {"type": {"any_": ["PENDING", "RUNNING"]}}
_DEAD = {"type": {"any_": ["CRASHED", "CANCELLED", "FAILED"]}}


def tidy_prefect() -> None:
    with get_client(sync_client=True) as client:
        for run in _runs(client, state=_OPEN):
            if _is_silent(client, run):
                client.set_flow_run_state(run.id, Crashed(message="Nothing was heard of it for ten minutes."))
        open_tasks = TaskRunFilter.model_validate({"state": _OPEN})
        for run in _runs(client, open_tasks, state=_DEAD):
            if _is_over(run):
                crash_run(run.id)
        for child in _orphans(client):
            waiting = child.state is not None and child.state.is_scheduled()
            stop = Cancelling if child.deployment_id and not waiting else Cancelled
            client.set_flow_run_state(child.id, stop(message="Its parent ended."))


def tidy_mlflow() -> None:
    mlflow = connect()
    experiments = [one.experiment_id for one in mlflow.search_experiments()]
    running = mlflow.search_runs(
        experiments, "attributes.status = 'RUNNING' AND tags.`prefect.flow_run_id` LIKE '%-%'"
    )
    owners = {one.info.run_id: UUID(one.data.tags["prefect.flow_run_id"]) for one in running}
    if not owners:
        return
    with get_client(sync_client=True) as client:
        dead = {
            run.id for run in _runs(client, id={"any_": list(owners.values())}, state=_DEAD) if _is_over(run)
        }
    for run_id, owner in owners.items():
        if owner in dead:
            mlflow.set_terminated(run_id, "KILLED")


def _runs(client: SyncPrefectClient, tasks: TaskRunFilter | None = None, **criteria: Any) -> list[FlowRun]:
    ours = FlowRunFilter.model_validate({"tags": {"all_": [TAG]}, **criteria})
    return client.read_flow_runs(flow_run_filter=ours, task_run_filter=tasks)


def _is_over(run: FlowRun) -> bool:
    return run.state is not None and run.state.timestamp < datetime.now(UTC) - GRACE


def _is_silent(client: SyncPrefectClient, run: FlowRun) -> bool:
    since = datetime.now(UTC) - SILENCE
    if run.state is None or run.state.timestamp > since:
        return False
    recent = {"occurred": {"since": since.isoformat()}, "resource": {"id": [f"prefect.flow-run.{run.id}"]}}
    return not client.request("POST", "/events/filter", json={"filter": recent, "limit": 1}).json()["events"]


def _orphans(client: SyncPrefectClient) -> Iterator[FlowRun]:
    unfinished = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}}
    for child in _runs(client, state=unfinished, parent_task_run_id={"is_null_": False}):
        assert child.parent_task_run_id is not None
        parent = client.read_task_run(child.parent_task_run_id).flow_run_id
        if parent and _runs(client, id={"any_": [parent]}, state=_DEAD):
            yield child
