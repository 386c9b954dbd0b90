"""How a parent run and its child know that the other lives. Prefect alone would leave a killed run "running"."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from threading import Event, Thread
from time import monotonic, time
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

_LABEL = "proofmark.pulse"
_BEATS_PER_SILENCE = 6


@contextmanager
def beating(silence: float, after_each: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keep changing a label of this flow run."""
    done, own = Event(), flow_run.id

    def beat() -> None:
        while True:
            with suppress(Exception), get_client(sync_client=True) as client:  # The next may get through.
                client.update_flow_run_labels(UUID(own), {_LABEL: str(time())})
            after_each()
            if done.wait(min(5.0, silence / _BEATS_PER_SILENCE)):
                return

    Thread(target=copy_context().run, args=(beat,), daemon=True, name="pulse").start()
    try:
        yield
    finally:
        done.set()


class Watch:
    """Another flow run. Only our own clock is read, since two machines' may disagree."""

    def __init__(self, run_id: UUID) -> None:
        self.run_id = run_id
        self.state: State | None = None
        self._seen: object = None
        self._heard = monotonic()

    def look(self) -> None:
        with suppress(Exception), get_client(sync_client=True) as client:  # No answer counts as silence.
            run = client.read_flow_run(self.run_id)
            self.state = run.state
            if (seen := (run.state_type, run.labels.get(_LABEL))) != self._seen:
                self._seen, self._heard = seen, monotonic()

    @property
    def silent_for(self) -> float:
        return monotonic() - self._heard


def set_state(run_id: UUID, state: State, force: bool = False) -> None:
    with suppress(Exception), get_client(sync_client=True) as client:  # The watch on the other side remains.
        client.set_flow_run_state(run_id, state, force=force)
