"""What MLflow keeps of the audits of one name: the pinned baseline and the trend."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from time import time
from typing import TYPE_CHECKING

from proofmark.components.errors import InputError
from proofmark.components.reporting.stored import TABLE, StoredRun
from proofmark.tasks.tracking import brief, connect

if TYPE_CHECKING:
    from mlflow.entities import Experiment
    from mlflow.entities import Run as MlflowRun

BASELINE_TAG = "proofmark.baseline"
_AUDITS = "tags.`proofmark.flow` = 'audit' AND attributes.status = 'FINISHED'"


class AuditHistory:
    def __init__(self, name: str) -> None:
        self._name, self._client = name, connect()

    @cached_property
    def _experiment(self) -> Experiment:
        experiment = self._client.get_experiment_by_name(self._name)
        if experiment is None:
            raise InputError(f"MLflow holds no audit named '{self._name}'.")
        return experiment

    def baseline(self) -> str | None:
        """The pinned run. Until one is pinned, the first audit that passed, which is pinned now."""
        if pinned := self._client.get_experiment(self._experiment.experiment_id).tags.get(BASELINE_TAG):
            return str(pinned)
        first = self._first(f"{_AUDITS} AND tags.`proofmark.passed` = 'True'")
        if first is None:
            return None
        self.pin(first.info.run_id)
        return str(first.info.run_id)

    def pin(self, run_id: str) -> None:
        if not (run_id.isalnum() and self._first(f"{_AUDITS} AND attributes.run_id = '{run_id}'")):
            raise InputError(f"{run_id} is not the MLflow run of a finished audit named '{self._name}'.")
        self._client.set_experiment_tag(self._experiment.experiment_id, BASELINE_TAG, run_id)

    def download(self, run_id: str, folder: Path) -> StoredRun:
        from mlflow import MlflowException

        folder.mkdir()
        try:
            for name in ("result.json", "spec.yaml", TABLE):
                self._client.download_artifacts(run_id, name, str(folder))
        except (MlflowException, OSError) as error:
            raise InputError(f"MLflow cannot give the files of run {run_id}: {brief(error)}") from error
        return StoredRun.open(folder)

    def extend_trend(self, run_id: str, passed: bool, regressions: int) -> None:
        """One run named `trend` holds every audit's figures as a step, so that its charts are curves."""
        from mlflow.entities import Metric

        trend = self._first("tags.`proofmark.flow` = 'trend'") or self._client.create_run(
            self._experiment.experiment_id, tags={"proofmark.flow": "trend"}, run_name="trend"
        )
        step, now = (
            len(self._client.get_metric_history(trend.info.run_id, "audit/passed")) + 1,
            int(time() * 1000),
        )
        values = self._client.get_run(run_id).data.metrics | {
            "audit/passed": passed,
            "audit/regressions": regressions,
        }
        self._client.log_batch(
            trend.info.run_id, [Metric(key, float(value), now, step) for key, value in values.items()]
        )
        self._client.set_tag(run_id, "proofmark.trend_step", step)
        self._client.update_run(trend.info.run_id, "FINISHED")

    def _first(self, condition: str) -> MlflowRun | None:
        found = self._client.search_runs(
            [self._experiment.experiment_id], condition, max_results=1, order_by=["attributes.start_time ASC"]
        )
        return found[0] if found else None
