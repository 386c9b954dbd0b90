"""Child processes that are restarted when they die, and that never outlive their launcher."""

import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from proofmark.components.errors import Outage

_MARK = "PROOFMARK_LAUNCHED_BY"
"""Flow runs start sessions of their own and can be orphaned, but they keep their environment."""
START_SECONDS = 600
STOP_SECONDS = 15
MOST_RESTARTS, RESTART_WINDOW_SECONDS = 3, 300
MOST_LOG_BYTES = 20 * 2**20


@dataclass
class Service:
    name: str
    arguments: Sequence[str]
    """Of the Python interpreter."""
    environment: Mapping[str, str] = field(repr=False)
    log: Path | None
    can_start: Callable[[], bool] = lambda: True
    """A worker outwaits a server that is down, for however long."""
    starts: list[float] = field(default_factory=list)
    process: "subprocess.Popen[bytes] | None" = None

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def failure(self) -> Outage:
        if self.log is None:
            return Outage(f"{self.name} stopped.")
        last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return Outage(f"{self.name} stopped. Its log, {self.log}, ends: {last[:300]}")


class Launcher:
    def __init__(self, folder: Path) -> None:
        self.folder, self.token = folder, secrets.token_hex(8)
        self.services: list[Service] = []

    def start(
        self, name: str, arguments: Sequence[str], environment: Mapping[str, str], log: bool = True
    ) -> Service:
        file = self.folder / f"{name.lower().replace(' ', '-')}.log" if log else None
        self.services.append(Service(name, arguments, {**os.environ, **environment}, file))
        self._spawn(self.services[-1])
        return self.services[-1]

    def run(self, name: str, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        """To its end."""
        service = self.start(name, arguments, environment)
        assert service.process is not None
        if service.process.wait(START_SECONDS):
            raise service.failure
        self.services.remove(service)

    def wait_until(self, ready: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            for service in self.services:
                if not service.alive:
                    raise service.failure
            if time.monotonic() > deadline:
                raise Outage(f"{what} did not start in {START_SECONDS} s. The logs are in {self.folder}.")
            time.sleep(0.25)

    def revive(self) -> Iterator[str]:
        """Start again whatever died, and yield its name. One that keeps dying is a failure."""
        for service in self.services:
            _rotate(service.log)
            if service.alive or not service.can_start():
                continue
            recent = [one for one in service.starts if time.monotonic() - one < RESTART_WINDOW_SECONDS]
            if len(recent) > MOST_RESTARTS:
                raise service.failure
            assert service.process is not None
            with suppress(ProcessLookupError):  # A server's own child may still hold its port.
                os.killpg(service.process.pid, signal.SIGKILL)
            self._spawn(service)
            yield service.name

    def stop(self, services: Sequence[Service]) -> list[dict[str, str]]:
        """With all that they started. Returns the environment of each process that it stopped."""
        marked = _marked(*(f"{self.token} {service.name}" for service in services))
        for process in marked:
            with suppress(psutil.Error):
                process.terminate()
        for process in psutil.wait_procs(marked, STOP_SECONDS)[1]:
            with suppress(psutil.Error):
                process.kill()
        self.services = [one for one in self.services if one not in services]
        return [process.info["environ"] for process in marked]

    def _spawn(self, service: Service) -> None:
        service.starts.append(time.monotonic())
        log = os.open(service.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600) if service.log else None
        service.process = subprocess.Popen(
            [sys.executable, *service.arguments],
            env={**service.environment, _MARK: f"{self.token} {service.name}"},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C reaches only the launcher, which stops things in order.
        )
        if log is not None:
            os.close(log)


@contextmanager
def launching(folder: Path) -> Iterator[Launcher]:
    """Ctrl-C, SIGTERM and a closed terminal all end the block quietly."""
    launcher = Launcher(folder)
    # It also undoes the ignored SIGINT that a script's `&` hands down, which workers would inherit.
    stops = [signal.SIGINT, signal.SIGTERM]
    for number in stops if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [*stops, signal.SIGHUP]:
        signal.signal(number, signal.default_int_handler)
    guard = [sys.executable, "-m", __name__, launcher.token]
    with (
        suppress(KeyboardInterrupt),
        subprocess.Popen(guard, cwd=folder, stdin=subprocess.PIPE, start_new_session=True),
    ):
        try:
            yield launcher
        finally:
            launcher.stop(launcher.services)


def _marked(*prefixes: str) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(_MARK, "").startswith(prefixes)
    ]


def _rotate(log: Path | None) -> None:
    """In place, because the writer keeps the file open."""
    with suppress(OSError):
        if log is not None and log.stat().st_size > MOST_LOG_BYTES:
            log.write_bytes(log.read_bytes()[-MOST_LOG_BYTES // 4 :])


def _guard(token: str) -> None:
    """Its input closes when the launcher ends, even by SIGKILL."""
    sys.stdin.read()
    while left := _marked(token):
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.1)


if __name__ == "__main__":
    _guard(sys.argv[1])
