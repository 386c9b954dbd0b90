"""How a parent run and its child know that the other lives. Prefect alone would leave a killed run "running"."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from threading import Event, Thread
from time import monotonic, time
from typing import Literal
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.objects import State

from proofmark.components.errors import Outage
from proofmark.tasks.exchange import Mailbox

Side = Literal["parent", "child"]
_BEATS_PER_SILENCE = 6


@contextmanager
def beating(
    mailbox: Mailbox, side: Side, silence: float, after_each: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Through MLflow, since a busy Prefect server can keep a write waiting for a long time."""
    done = Event()

    def beat() -> None:
        while not done.is_set():
            with suppress(Outage):
                mailbox.tell(side, str(time()))
            after_each()
            done.wait(min(5.0, silence / _BEATS_PER_SILENCE))

    Thread(target=copy_context().run, args=(beat,), daemon=True, name="pulse").start()
    try:
        yield
    finally:
        done.set()


class Watch:
    """The other flow run. Only our own clock is read, since two machines' may disagree."""

    def __init__(self, mailbox: Mailbox, side: Side, run_id: UUID) -> None:
        self._mailbox, self._side, self.run_id = mailbox, side, run_id
        self.state: State | None = None
        self.news: dict[str, str] = {}
        self.outage: Outage | None = None
        """Why the last look found no news."""
        self._heard = monotonic()

    def look_at_state(self) -> None:
        with suppress(Exception), get_client(sync_client=True) as client:  # The pulse still tells.
            state = client.read_flow_run(self.run_id).state
            if state and not (self.state and self.state.type == state.type):
                self._heard = monotonic()
            self.state = state

    def look(self) -> None:
        """The state comes first, so that the news is complete if the run has ended."""
        self.look_at_state()
        last = self.news.get(self._side)
        try:
            self.news, self.outage = self._mailbox.news(), None
        except Outage as outage:
            self.outage = outage
        if self.outage or self.news.get(self._side) != last:  # Nobody can be heard while MLflow is down.
            self._heard = monotonic()

    @property
    def silent_for(self) -> float:
        return monotonic() - self._heard


def set_state(run_id: UUID, state: State, force: bool = False) -> None:
    with suppress(Exception), get_client(sync_client=True) as client:  # The watch on the other side remains.
        client.set_flow_run_state(run_id, state, force=force)
