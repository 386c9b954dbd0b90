"""MLflow: parameters, metrics, input hashes and artifacts of one run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from math import isfinite
from time import time
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from proofmark.components.errors import InputError
from proofmark.conf.home import home

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from proofmark.components.assessment.metrics import Measurement
    from proofmark.components.reporting.result import Result
    from proofmark.conf.spec import Spec

_MAX_KEY = 250
_MAX_VALUE = 6000


def tracking_uri() -> str:
    """The configured MLflow store, or else SQLite in our home."""
    import mlflow

    return mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else f"sqlite:///{home() / 'mlflow.db'}"


class Tracker:
    """Holds the run's id, since MLflow's active run is not visible from other threads."""

    def __init__(self, experiment: str, flow: str, tags: Mapping[str, str]) -> None:
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        try:
            # Runs that start together must not both create the store or the experiment.
            with FileLock(home() / "mlflow.lock"):
                self._client = MlflowClient(tracking_uri())
                experiment_id = _experiment_id(self._client, experiment)
            self.run_id: str = self._client.create_run(
                experiment_id, tags=dict(tags), run_name=flow
            ).info.run_id
        except MlflowException as error:
            raise InputError(
                f"Cannot start an MLflow run. Check MLFLOW_TRACKING_URI. {error.message}"
            ) from error

    def log_metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        from mlflow.entities import Metric

        now = int(time() * 1000)
        # MLflow's stores would turn an infinite value into a finite one.
        finite = {key: value for key, value in values.items() if value is not None and isfinite(value)}
        self._client.log_batch(
            self.run_id, [Metric(_key(key), value, now, step) for key, value in finite.items()]
        )

    def log_result(self, spec: Spec, result: Result) -> None:
        from mlflow.entities import Param, RunTag

        settings = dict(_flatten(spec.model_dump(mode="json", exclude_none=True)))
        hashes: dict[str, list[str]] = {}
        for one in result.inputs:
            hashes.setdefault(f"sha256.{one.role}", []).append(one.sha256)
        settings |= {key: " ".join(values) for key, values in hashes.items()}
        params = [Param(_key(key), value[:_MAX_VALUE]) for key, value in settings.items()]
        self._client.log_batch(
            self.run_id, params=params, tags=[RunTag("proofmark.passed", str(result.passed))]
        )
        self.log_metrics(_metrics(result))
        self._client.log_artifacts(self.run_id, str(result.folder))

    def finish(self, status: str) -> None:
        self._client.set_terminated(self.run_id, status)


def _experiment_id(client: MlflowClient, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is not None:
        return experiment.experiment_id
    # A database store would otherwise put the artifacts in whatever the working folder is.
    is_sqlite = client.tracking_uri.startswith("sqlite:")
    return client.create_experiment(name, (home() / "artifacts").as_uri() if is_sqlite else None)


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
