"""`proofmark up`, `deploy` and `worker`."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from filelock import FileLock, Timeout
from prefect import get_client
from prefect.settings import get_current_settings, temporary_settings

from proofmark.components.errors import InputError, Outage
from proofmark.conf.stack import (
    Connection,
    connection_file,
    read_connection,
    running_stack,
    same_server,
    stack_folder,
    write_private,
)
from proofmark.deployments import catalogue, janitor, servers
from proofmark.deployments.processes import Launcher, launching
from proofmark.deployments.workers import is_online, start_worker, stop_workers
from proofmark.tasks.leftovers import settle_dead_runs
from proofmark.tasks.servers import prefect_server
from proofmark.tasks.tracking import brief, without_login

TIDY_SECONDS = 10

Say = Callable[[str], None]


@dataclass(frozen=True)
class Options:
    host: str | None
    port: int
    mlflow_port: int
    pools: tuple[str, ...]
    """Those that get a worker on this machine."""
    gpu_limit: int | None


def up(options: Options, say: Say) -> None:
    """Runs until it is interrupted. If this home's stack is up already, it only says where."""
    lock = FileLock(stack_folder() / "lock")
    while not _acquired(lock):
        if running := running_stack():
            say(f"Proofmark is already running, as process {running.pid}.")
            _say_addresses(running, say)
            return
    try:
        _serve(servers.plan(options.host, options.port, options.mlflow_port), options, say)
    finally:
        lock.release()
    say("Stopped.")


def _serve(connection: Connection, options: Options, say: Say) -> None:
    own = get_current_settings().api.url
    if own and not same_server(own, connection.prefect_api):
        say(f"Your settings name the Prefect server {own}, so your other commands will not use this one.")
    say("Starting the servers and the workers…")
    with launching(stack_folder()) as launcher, _connected(connection):
        servers.start_prefect(launcher, connection, options.host)
        if connection.artifacts:
            servers.start_mlflow(launcher, connection, options.host)
        launcher.wait_until(lambda: servers.answers(connection.prefect_api), "Prefect")
        _deploy(launcher, connection.environment, options.gpu_limit)
        launcher.wait_until(lambda: not connection.artifacts or servers.answers(connection.mlflow), "MLflow")
        workers = [start_worker(launcher, pool, connection.environment) for pool in options.pools]
        try:
            launcher.wait_until(lambda: all(map(is_online, workers)), "A worker")
            write_private(connection_file(), connection.model_dump_json(indent=1))
            os.environ.update(connection.environment)
            _say_addresses(connection, say)
            say(f"Ready, with workers for: {', '.join(options.pools) or 'no pool'}. Ctrl-C stops everything.")
            _watch(launcher, say, janitor.tidy_prefect, janitor.tidy_mlflow, settle_dead_runs)
        finally:
            connection_file().unlink(missing_ok=True)
            stop_workers(launcher, workers)  # While the servers can still be told.


def deploy(gpu_limit: int | None) -> str:
    """On the server that is configured, whose address it returns."""
    with lasting_server() as settings, launching(stack_folder()) as launcher:
        _deploy(launcher, settings, gpu_limit)
        return without_login(settings["PREFECT_API_URL"])
    raise Outage("It was stopped before everything was deployed. Run it again.")


def work(pool: str, connection: Path | None, limit: int | None, say: Say) -> None:
    joined = read_connection(connection) if connection else None
    with _connected(joined), lasting_server() as settings, launching(stack_folder()) as launcher:
        stack = joined or running_stack()
        mlflow = os.environ.get("MLFLOW_TRACKING_URI")
        if stack and (joined or not mlflow or same_server(mlflow, stack.mlflow)):
            settings = stack.environment | settings
        elif not mlflow:
            say(
                "No MLflow server is set, so results stay on this machine. Set MLFLOW_TRACKING_URI to share them."
            )
        catalogue.create_pools(None)
        worker = start_worker(launcher, pool, settings, limit, log=False)
        os.environ.update(settings)
        try:
            _watch(launcher, say, settle_dead_runs)
        finally:
            stop_workers(launcher, [worker])


@contextmanager
def lasting_server() -> Iterator[dict[str, str]]:
    """Connects to the user's Prefect server or the stack's, and yields the settings that a child needs for it."""
    with prefect_server(temporary=False):
        api = get_current_settings().api
        if not api.url:
            raise InputError(
                "No Prefect server is running. Start one with `proofmark up`, or set PREFECT_API_URL."
            )
        with temporary_settings({"client.max_retries": 0}), get_client(sync_client=True) as client:
            try:
                client.hello()
            except httpx.HTTPStatusError as error:
                raise InputError(
                    f"Prefect at {api.url} refuses the login: {error.response.reason_phrase}."
                ) from None
            except httpx.HTTPError as error:
                raise Outage(f"Prefect does not answer at {api.url}: {error}") from None
        login = {"PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value()} if api.auth_string else {}
        yield {"PREFECT_API_URL": api.url} | login


def _deploy(launcher: Launcher, settings: dict[str, str], gpu_limit: int | None) -> None:
    catalogue.create_pools(gpu_limit)
    launcher.run("Deploying", catalogue.DEPLOY, settings)


def _watch(launcher: Launcher, say: Say, *chores: Callable[[], None]) -> None:
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    failing: set[Callable[[], None]] = set()
    for second in itertools.count(1):
        time.sleep(1)
        for name in launcher.revive():
            say(f"{name} stopped, and was started again.")
        for chore in chores if second % TIDY_SECONDS == 0 else ():
            try:
                chore()
                failing.discard(chore)
            except Exception as error:  # A server may be restarting. The next round tries again.
                if chore not in failing:
                    say(f"Cannot close the records of dead runs for now: {brief(error)}")
                failing.add(chore)


@contextmanager
def _connected(connection: Connection | None) -> Iterator[None]:
    with temporary_settings(
        {"api.url": connection.prefect_api, "api.auth_string": connection.login} if connection else {}
    ):
        yield


def _acquired(lock: FileLock) -> bool:
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        return False
    return True


def _say_addresses(connection: Connection, say: Say) -> None:
    say(f"Prefect  {connection.prefect}")
    say(f"MLflow   {without_login(connection.mlflow)}")
    both = "both servers" if connection.mlflow_login else "Prefect"
    say(f"The login for {both} is in {servers.login_file()}")
