"""Which Prefect and MLflow a process talks to: the user's own, those of `proofmark up`, or stand-ins."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings

from proofmark.conf.home import home
from proofmark.conf.stack import running_stack, same_server
from proofmark.tasks import temporary_server

if TYPE_CHECKING:
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

_SERVED = "mlflow-artifacts:"
_callers: list[object] = []
_callers_lock = Lock()


@contextmanager
def prefect_server(temporary: bool = True) -> Iterator[None]:
    """Decided at each call, since the stack may start or stop while a notebook lives."""
    api, stack = get_current_settings().api, running_stack()
    if stack and (not api.url or same_server(api.url, stack.prefect_api)):
        with temporary_settings({"api.url": stack.prefect_api, "api.auth_string": stack.login}), _flushed():
            yield
    elif api.url or not temporary:
        yield
    else:
        with temporary_settings(temporary_server.login_settings()):
            temporary_server.start()
            yield


def start_temporary_server_early() -> None:
    """If a flow will need one, it starts while this process goes on to load its libraries."""
    if not (get_current_settings().api.url or running_stack()):
        with temporary_settings(temporary_server.login_settings()):
            temporary_server.start(wait=False)


@contextmanager
def _flushed() -> Iterator[None]:
    """Prefect's senders keep their connection for the life of the process, which may outlast the stack."""
    with _callers_lock:
        _callers.append(None)
    try:
        yield
    finally:
        with _callers_lock:
            _callers.pop()
            if not _callers:
                EventsWorker.drain_all(timeout=10)
                APILogWorker.drain_all(timeout=10)


def tracking_uri() -> str:
    """The user's MLflow store, or else the stack's server, or else the SQLite file that it serves."""
    import mlflow

    _share_artifacts()
    own, stack = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None, running_stack()
    if stack and (own is None or same_server(own, stack.mlflow)):
        os.environ.update(stack.mlflow_environment)  # MLflow's client takes a login from nowhere else.
        return stack.mlflow
    return own or local_store()


def local_store() -> str:
    return f"sqlite:///{home() / 'mlflow.db'}"


def mlflow_page(experiment_id: str, run_id: str, artifact: str | None = None) -> str | None:
    """Where a browser shows a run or one of its files. None if no server holds the store."""
    server = urlsplit(tracking_uri())
    if server.scheme not in ("http", "https"):
        return None
    address = server._replace(netloc=server.netloc.rpartition("@")[2]).geturl().rstrip("/")
    page = f"{address}/#/experiments/{experiment_id}/runs/{run_id}"
    return f"{page}/artifacts/{quote(artifact)}" if artifact else page


@cache
def _share_artifacts() -> None:
    """One folder holds the artifacts of runs made with the server and without, under two kinds of address.

    An experiment keeps the kind that it was created with, so each is translated to the one that works now.
    """
    from mlflow.store.artifact.artifact_repository_registry import _artifact_repository_registry as registry

    plain = dict(registry.get_registered_artifact_repositories())

    def repository(address: str, tracking_uri: str | None = None, **options: Any) -> ArtifactRepository:
        store, served = tracking_uri or "", os.environ.get("PROOFMARK_SERVED_ARTIFACTS")
        if store == local_store() and address.startswith(f"{_SERVED}/"):
            address = (home() / "artifacts").as_uri() + address.removeprefix(_SERVED)
        elif store.startswith("http") and served and address.startswith(f"{served}/"):
            address = _SERVED + address.removeprefix(served)
        return plain[urlsplit(address).scheme](address, tracking_uri=tracking_uri, **options)

    for scheme in ("file", "mlflow-artifacts"):
        registry.register(scheme, repository)
