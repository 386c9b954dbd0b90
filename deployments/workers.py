"""Prefect's process workers."""

import secrets
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from uuid import UUID

from prefect import get_client
from prefect.settings import temporary_settings

from proofmark.components.cores import cores
from proofmark.conf.home import home
from proofmark.deployments.processes import Launcher, Service
from proofmark.deployments.servers import answers, unless_set
from proofmark.tasks.leftovers import crash_run, settle_dead_runs

_DEFAULTS = {
    "PREFECT_WORKER_QUERY_SECONDS": "2",
    # The server takes a worker for dead after three missed beats, and routing asks the server.
    "PREFECT_WORKER_HEARTBEAT_SECONDS": "5",
    "PREFECT_WORKER_ENABLE_CANCELLATION": "true",
}


def start_worker(
    launcher: Launcher, pool: str, servers: Mapping[str, str], limit: int | None = None, log: bool = True
) -> Service:
    """By default a GPU takes one run at a time, and the CPU one for each core."""
    limit = limit or (1 if pool == "gpu" else max(2, cores()))
    name = f"{socket.gethostname()}-{pool}-{secrets.token_hex(2)}"
    command = ["-m", "prefect", "worker", "start", "--type", "process", "--pool", pool, "--limit", str(limit)]
    # Runs start in temporary folders, where a relative home would be lost.
    settings = {**unless_set(_DEFAULTS), **servers, "PROOFMARK_HOME": str(home())}
    settings["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "INFO"
    worker = launcher.start(f"{pool} worker", [*command, "--name", name], settings, log)
    worker.can_start = partial(answers, servers["PREFECT_API_URL"])
    return worker


def is_online(worker: Service) -> bool:
    pool = worker.arguments[worker.arguments.index("--pool") + 1]
    with get_client(sync_client=True) as client:
        return any(one.name == worker.arguments[-1] for one in client.read_workers_for_work_pool(pool))


def stop_workers(launcher: Launcher, workers: Sequence[Service]) -> None:
    """A worker that is told to stop ends its runs' processes, but leaves the runs Running."""
    runs = {one.get("PREFECT__FLOW_RUN_ID") for one in launcher.stop(workers)}
    with suppress(Exception), temporary_settings({"client.max_retries": 1}):  # The server may be down.
        for run in filter(None, runs):
            crash_run(UUID(run))
        settle_dead_runs()
