"""A child run on the `gpu` pool: it fetches an order from MLflow, does its jobs and sends each result back."""

import os
import signal
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from uuid import UUID

from prefect.runtime import flow_run
from prefect.states import Cancelling
from pydantic import BaseModel

from proofmark.components.errors import InputError, Outage
from proofmark.components.progress import portion, progress, shown_on
from proofmark.conf.intake import device_of
from proofmark.conf.jobs.job import Desk, Job
from proofmark.conf.jobs.order import Order, Ticket
from proofmark.conf.jobs.shelf import Shelf
from proofmark.conf.jobs.workspace import Workspace, needing_space
from proofmark.tasks.display import Curves, name_run, progress_artifact
from proofmark.tasks.exchange import Mailbox, fetch_inputs
from proofmark.tasks.pulse import Watch, beating, set_state
from proofmark.tasks.step import step
from proofmark.tasks.tracking import Tracker, connect

LETTER = "order.json"
_GRACE_SECONDS = 20


class Letter(BaseModel):
    name: str
    order: Order
    tickets: list[Ticket]
    parent: UUID
    silence: float


def serve(mailbox_id: str) -> None:
    mailbox = Mailbox(connect(), mailbox_id)
    letter = Letter.model_validate_json(mailbox.get(LETTER))
    name_run(letter.name)
    try:
        with (
            beating(mailbox, "child", letter.silence, _Leash(letter, mailbox)),
            needing_space(),
            closing(Workspace()) as workspace,
        ):
            _do_all(letter, mailbox, Shelf(workspace))
            workspace.clear()
    except (InputError, Outage) as error:
        mailbox.tell("refusal" if isinstance(error, InputError) else "outage", str(error))
        raise


def _do_all(letter: Letter, mailbox: Mailbox, shelf: Shelf) -> None:
    tracker = Tracker(connect(), letter.order.mlflow_run_id)
    with TemporaryDirectory() as folder, shown_on(progress_artifact):
        root = Path(folder)
        fetch_inputs(tracker.client, letter.order.files, root)
        desk = _set_up(letter.order, root, tracker)
        mailbox.tell("device", device_of(desk.spec))
        jobs = [ticket.job(root) for ticket in letter.tickets]
        with progress("GPU jobs", sum(job.weight for job in jobs)) as advance:
            for done, (ticket, job) in enumerate(zip(letter.tickets, jobs, strict=True), 1):
                with portion(advance, job.weight):
                    _do(ticket.key, job, desk, shelf)
                tracker.flush()
                mailbox.put(f"{ticket.key}.zip", shelf.path(ticket.key).read_bytes())
                mailbox.tell("done", str(done))


@step("intake")
def _set_up(order: Order, root: Path, tracker: Tracker) -> Desk:
    return order.desk(root, Curves(tracker.log_metrics))


@step("job", "{job.label}")
def _do(key: str, job: Job, desk: Desk, shelf: Shelf) -> None:
    shelf.result(key, job, desk)


class _Leash:
    """Ends this run once its parent has ended or fallen silent."""

    def __init__(self, letter: Letter, mailbox: Mailbox) -> None:
        self._parent = Watch(mailbox, "parent", letter.parent)
        self._silence, self._own = letter.silence, UUID(flow_run.id)
        self._asked: float | None = None

    def __call__(self) -> None:
        if self._asked is not None:
            if (
                monotonic() - self._asked > _GRACE_SECONDS
            ):  # The worker that should have ended us is gone too.
                os.kill(os.getpid(), signal.SIGTERM)
            return
        self._parent.look()
        state = self._parent.state
        if self._parent.silent_for > self._silence or (state and not state.is_running()):
            self._asked = monotonic()
            set_state(self._own, Cancelling(message="Its parent run has ended."))
