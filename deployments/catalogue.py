"""What a Prefect server needs before it can run the flows: work pools, an automation and the deployments."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate, WorkPoolUpdate
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker

from proofmark.flows.definition import HEARTBEAT_SECONDS
from proofmark.tasks.step import TAG

DEPLOY = (
    "-m",
    "prefect",
    "--no-prompt",
    "deploy",
    "--all",
    "--prefect-file",
    str(Path(__file__).with_name("prefect.yaml")),
)
"""The interpreter's arguments. The file at the root of a clone is a link to this one."""

DEAD_RUNS = AutomationCore(
    name="proofmark: crash dead runs",
    description="Ends a run whose process and worker are both gone.",
    trigger=EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": f"prefect.tag.{TAG}"},
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        threshold=1,
        within=timedelta(seconds=3 * HEARTBEAT_SECONDS),
    ),
    actions=[
        ChangeFlowRunState(
            name=None,
            force=False,
            state=StateType.CRASHED,
            message="Its process stopped answering. Start it again: finished shards are kept.",
        )
    ],
)


def create_pools(gpu_limit: int | None) -> None:
    """A pool that exists keeps its settings, unless a limit is given."""
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        for name, limit in (("cpu", None), ("gpu", 1)):
            pool = WorkPoolCreate(
                name=name, type="process", base_job_template=template, concurrency_limit=limit
            )
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(pool)
        if gpu_limit is not None:
            client.update_work_pool("gpu", WorkPoolUpdate(concurrency_limit=gpu_limit))


def prepare() -> None:
    """A step of `prefect.yaml`."""
    create_pools(None)
    with get_client(sync_client=True) as client:
        if not client.read_automations_by_name(DEAD_RUNS.name):
            client.create_automation(DEAD_RUNS)
