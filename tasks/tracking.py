"""MLflow: parameters, metrics, input hashes and artifacts of one run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import isfinite
from time import monotonic, time
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from proofmark.components.errors import InputError, Outage
from proofmark.conf.home import home
from proofmark.tasks.servers import tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    from proofmark.components.assessment.metrics import Measurement
    from proofmark.components.reporting.result import Result

_MAX_KEY = 250
_MAX_VALUE = 6000
_RETRY_SECONDS = 120


def connect(store: str | None = None) -> MlflowClient:
    from mlflow import MlflowClient

    # MLflow's own default waits four minutes for a server that is down, on every call.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    configured = tracking_uri()
    with FileLock(home() / "mlflow.lock"):  # Runs that start together must not both create the store.
        return MlflowClient(store or configured)


@contextmanager
def needing_mlflow() -> Iterator[None]:
    from mlflow.exceptions import MlflowException
    from requests import RequestException

    try:
        yield
    except (MlflowException, RequestException) as error:
        raise Outage(f"MLflow failed: {brief(error)} Check its server, and run this again.") from error


class Tracker:
    """Holds the run's id, since MLflow's active run is not visible from other threads."""

    def __init__(self, client: MlflowClient, run_id: str, experiment_id: str = "") -> None:
        self.client, self.run_id, self.experiment_id = client, run_id, experiment_id
        self._unsent: list[Metric] = []
        self._retry_at = 0.0

    @classmethod
    def start(cls, experiment: str, flow: str, tags: Mapping[str, str]) -> Tracker:
        from mlflow.exceptions import MlflowException

        try:
            client = connect()
            experiment_id = experiment_id_of(client, experiment)
            run = client.create_run(experiment_id, tags=dict(tags), run_name=flow)
        except MlflowException as error:
            raise InputError(
                f"Cannot start an MLflow run. Check MLFLOW_TRACKING_URI. {brief(error)}"
            ) from error
        return cls(client, run.info.run_id, experiment_id)

    def log_metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        """If MLflow is down, the work goes on and these wait for `flush`."""
        from mlflow.entities import Metric

        now = int(time() * 1000)
        # MLflow's stores would turn an infinite value into a finite one.
        finite = {key: value for key, value in values.items() if value is not None and isfinite(value)}
        self._unsent += [Metric(_key(key), value, now, step) for key, value in finite.items()]
        if monotonic() >= self._retry_at:
            try:
                self.flush()
            except Outage:
                self._retry_at = monotonic() + _RETRY_SECONDS

    def flush(self) -> None:
        if self._unsent:
            with needing_mlflow():
                self.client.log_batch(self.run_id, self._unsent)
            self._unsent = []

    def log_result(self, spec: Mapping[str, Any], result: Result) -> None:
        """`spec` is as `spec.yaml` holds it."""
        from mlflow.entities import Param, RunTag

        settings = dict(_flatten(spec))
        hashes: dict[str, list[str]] = {}
        for one in result.inputs:
            hashes.setdefault(f"sha256.{one.role}", []).append(one.sha256)
        settings |= {key: " ".join(values) for key, values in hashes.items()}
        params = [Param(_key(key), value[:_MAX_VALUE]) for key, value in settings.items()]
        self.client.log_batch(
            self.run_id, params=params, tags=[RunTag("proofmark.passed", str(result.passed))]
        )
        self.log_metrics(_metrics(result))
        self.flush()
        self.client.log_artifacts(self.run_id, str(result.folder))

    def finish(self, status: str) -> None:
        self.client.set_terminated(self.run_id, status)


def experiment_id_of(client: MlflowClient, name: str) -> str:
    from mlflow.exceptions import MlflowException

    if experiment := client.get_experiment_by_name(name):
        return experiment.experiment_id
    # A database store would otherwise put the artifacts in whatever the working folder is.
    is_sqlite = client.tracking_uri.startswith("sqlite:")
    try:
        return client.create_experiment(name, (home() / "artifacts").as_uri() if is_sqlite else None)
    except MlflowException:
        if experiment := client.get_experiment_by_name(name):  # Another run has just created it.
            return experiment.experiment_id
        raise


def without_login(text: str) -> str:
    """An address may hold one."""
    return re.sub(r"://[^/\s]*@", "://", text)


def brief(error: Exception) -> str:
    text = without_login(" ".join(str(error).split()))
    return text.partition(" with exception")[0][:300].rstrip(".") + "."


def _key(text: str) -> str:
    return re.sub(r"[^\w./-]", "_", text)[:_MAX_KEY]


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and any(isinstance(entry, dict) for entry in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, entry in value.items():
            yield from _flatten(entry, f"{prefix}.{key}" if prefix else key)
    elif value != []:
        yield prefix, str(value)


def _name(one: Measurement) -> str:
    """Names from the user's spec and data must not read as a path that leaves the run."""
    level = None if one.level is None else f"{one.level:.6g}"
    parts = filter(None, (one.method, one.norm, level, one.metric, *one.by, *one.group))
    return _key("/".join(re.sub(r"/|^\.", "_", part[:60]) for part in parts)[:200].rstrip("/"))


def _metrics(result: Result) -> dict[str, float]:
    """Subgroups and classes under each condition can run to thousands, so only result.json has them all."""
    clean = [one for one in (*result.subgroups, *result.per_class) if one.kind == "clean"]
    worst = [one.model_copy(update={"group": ("worst_group",)}) for one in result.worst_groups]
    values: dict[str, float] = {}
    for one in (*result.baseline, *result.measurements, *clean, *worst, *result.study_figures):
        name = _name(one)
        values[f"{name}.{len(values) if one.group else one.condition}" if name in values else name] = (
            one.value
        )
    for word in ("proven", "falsified", "undetermined") if result.properties else ():
        values[f"properties/{word}"] = sum(record.result == word for record in result.properties)
    return values | {"requirements/unmet": sum(one.verdict != "meets" for one in result.requirements)}
