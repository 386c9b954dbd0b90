"""Sending jobs to the `gpu` work pool, as a child flow run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from time import monotonic
from typing import TYPE_CHECKING, cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.objects import FlowRun, WorkerStatus
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Cancelling, Crashed

from proofmark.components.errors import InputError, Outage
from proofmark.components.plugins import is_trusted
from proofmark.conf.jobs.order import Plan, Ticket
from proofmark.tasks.display import has_server
from proofmark.tasks.exchange import Mailbox, store_inputs
from proofmark.tasks.pulse import Watch, beating, set_state
from proofmark.tasks.serving import LETTER, Letter

if TYPE_CHECKING:
    from proofmark.tasks.run import Run

POOL, DEPLOYMENT = "gpu", "jobs/gpu"
_POLL_SECONDS = 1.0
_START_SECONDS = 120
"""What a new process may take to import its libraries, before its first sign of life."""


class NotStarted(Exception):
    """No worker took the jobs, so they can still be done elsewhere. The message says why."""


def pool_obstacle() -> str | None:
    """Why the pool cannot take work now."""
    if not has_server():
        return "No Prefect server is in use, so there is no gpu pool."
    with get_client(sync_client=True) as client:
        try:
            client.read_deployment_by_name(DEPLOYMENT)
            paused = client.read_work_pool(POOL).is_paused
        except ObjectNotFound:
            return "The Prefect server has no gpu pool with Proofmark's deployment."
        online = any(one.status == WorkerStatus.ONLINE for one in client.read_workers_for_work_pool(POOL))
    return "The gpu pool is paused." if paused else None if online else "No gpu worker is online."


def no_gpu(obstacle: str) -> InputError:
    return InputError(
        f"The spec asks for device: cuda, but torch finds no GPU here. {obstacle} "
        "Run `proofmark worker gpu` on a machine that has one, or use 'auto' or 'cpu'."
    )


class Child:
    """Started at once. Closing it stops whatever is still running."""

    def __init__(self, run: Run, plan: Plan, tickets: list[Ticket], name: str) -> None:
        self._run, self._scale, self._keys = run, run.spec.scale, [one.key for one in tickets]
        self._collected, self._polled, self._began = 0, 0.0, monotonic()
        self._served = self._began
        store_inputs(run.tracker.client, plan.sent)
        run.workspace.note(exchanged="yes")
        letter = Letter(
            name=name,
            order=plan.order(run.device, run.tracker.run_id),
            tickets=tickets,
            parent=UUID(flow_run.id),
            silence=self._scale.silence,
        )
        with ExitStack() as ending:
            self._mailbox = Mailbox.create(run.tracker.client, run.tracker.run_id)
            ending.callback(self._mailbox.discard)
            self._mailbox.put(LETTER, letter.model_dump_json().encode())
            ending.enter_context(beating(self._mailbox, "parent", self._scale.silence))
            parameters = {"order": self._mailbox.run_id, "trust_code": is_trusted()}
            child = run_deployment(DEPLOYMENT, parameters=parameters, flow_run_name=name, timeout=0)
            self._watch = Watch(self._mailbox, "child", cast(FlowRun, child).id)
            ending.callback(self._stop)
            self._ending = ending.pop_all()

    def arrivals(self) -> Iterator[tuple[str, bytes]]:
        """The results that are new. Raises if the others will never come."""
        if monotonic() - self._polled < _POLL_SECONDS:
            return
        watch, self._polled = self._watch, monotonic()
        watch.look()
        try:
            if watch.outage:
                raise watch.outage
            for key in self._keys[self._collected : int(watch.news.get("done", 0))]:
                yield key, self._mailbox.get(f"{key}.zip")
                self._collected += 1
            self._served = monotonic()
        except Outage:  # MLflow may be back before the child needs it.
            if (watch.state and watch.state.is_final()) or monotonic() - self._served > self._scale.wait:
                raise
        if watch.news.get("device") == "cpu":
            self._run.warn("The gpu worker has no GPU, so its work ran on its CPU.")
        if self._collected < len(self._keys):
            self._check(watch.news)

    def close(self) -> None:
        self._ending.close()

    def _check(self, news: dict[str, str]) -> None:
        state, silent = self._watch.state, self._watch.silent_for
        if "refusal" in news:
            raise InputError(f"On the gpu worker: {news['refusal']}")
        if "outage" in news:
            raise Outage(f"On the gpu worker: {news['outage']}")
        if state and (state.is_final() or state.is_cancelling()):
            raise Outage(
                f"The child run on the gpu pool ended as {state.name}: {state.message} "
                "See its log in Prefect, and run this again."
            )
        if state and state.is_scheduled():
            self._check_queue()
        elif silent > self._scale.silence + (0 if "child" in news else _START_SECONDS):
            set_state(self._watch.run_id, Crashed(message="Nothing was heard of it."), force=True)
            raise Outage(
                f"Nothing was heard of the gpu worker for {silent:.0f} s. "
                "Start it with `proofmark worker gpu`, and run this again."
            )

    def _check_queue(self) -> None:
        if obstacle := pool_obstacle():
            raise NotStarted(obstacle)
        if monotonic() - self._began > self._scale.wait:
            raise NotStarted(f"The gpu pool stayed busy for longer than scale.wait, {self._scale.wait:g} s.")

    def _stop(self) -> None:
        """A run that is left in the queue would start whenever a worker appears."""
        self._watch.look_at_state()
        state = self._watch.state
        if self._collected < len(self._keys) and state and not (state.is_final() or state.is_cancelling()):
            stop = Cancelled if state.is_scheduled() else Cancelling
            set_state(self._watch.run_id, stop(message="Its parent run no longer needs it."))
