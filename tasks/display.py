"""What Prefect's UI shows of a run: its name, its progress and a summary. None of it may fail the run."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from time import monotonic
from typing import cast
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from proofmark.components.progress import Advance
from proofmark.components.reporting.result import Result
from proofmark.components.settings import format_level
from proofmark.conf.jobs.job import LogMetrics
from proofmark.tasks.servers import mlflow_page

_UPDATE_SECONDS = 2
_MOST_ROWS, _MOST_EPOCHS = 30, 300


def has_server() -> bool:
    """A temporary one has neither a UI nor workers."""
    return bool(get_current_settings().api.url)


def name_run(name: str) -> None:
    if has_server():
        with suppress(Exception), get_client(sync_client=True) as client:
            client.set_flow_run_name(UUID(flow_run.id), name)


@contextmanager
def progress_artifact(description: str) -> Iterator[Advance]:
    artifact, done, shown = None, 0.0, monotonic()
    if has_server():
        with suppress(Exception):
            artifact = cast(UUID, create_progress_artifact(0.0, description=_plain(description)))

    def show(share: float) -> None:
        if artifact:
            with suppress(Exception):
                update_progress_artifact(artifact, min(100.0, round(100 * share, 1)))

    def advance(share: float) -> None:
        nonlocal done, shown
        done += share
        if monotonic() - shown > _UPDATE_SECONDS:
            show(done)
            shown = monotonic()

    yield advance
    show(1.0)


class Curves:
    """Passes a training's figures on, and shows them as they come: a line of the log and a row of a table."""

    def __init__(self, log_metrics: LogMetrics) -> None:
        self._log_metrics = log_metrics
        self._rows: list[str] = []
        self._artifact: UUID | None = None

    def __call__(self, values: Mapping[str, float | None], step: int) -> None:
        self._log_metrics(values, step)
        figures = ", ".join(f"{name} {value:.4g}" for name, value in values.items() if value is not None)
        get_run_logger().info("Epoch %d: %s", step, figures)
        self._rows = [*self._rows[-_MOST_EPOCHS:], f"| {step} | {_plain(figures)} |"]
        if has_server():
            with suppress(Exception):
                self._show("\n".join(["| Epoch | Figures |", "|---|---|", *self._rows]))

    def _show(self, table: str) -> None:
        if self._artifact is None:
            self._artifact = cast(UUID, create_markdown_artifact(table, description="Training"))
            return
        with get_client(sync_client=True) as client:
            client.update_artifact(self._artifact, ArtifactUpdate(data=table))


def summarise(result: Result, experiment_id: str, places: Mapping[str, int]) -> None:
    if has_server():
        with suppress(Exception):
            create_markdown_artifact(summary(result, experiment_id, places), description="Summary")


def summary(result: Result, experiment_id: str, places: Mapping[str, int]) -> str:
    page, report = (mlflow_page(experiment_id, result.mlflow_run_id, one) for one in (None, "report.html"))
    links = f"[Report]({report}) · [MLflow run]({page})" if page else f"MLflow run {result.mlflow_run_id}"
    jobs = ", ".join(f"{count} {place}" for place, count in places.items() if count)
    unmet = [one for one in result.requirements if one.verdict != "meets"][:_MOST_ROWS]
    blocks = [
        f"# {result.flow} {_plain(result.name)}",
        f"**{result.headline}**",
        " ".join(map(_plain, result.audit.summary)) if result.audit else "",
        links,
        "\n".join(f"- {_plain(one.requirement)}: {one.verdict}" for one in unmet),
        _table(result),
        "\n".join(f"- Warning: {_plain(warning)}" for warning in result.all_warnings[:_MOST_ROWS]),
        f"Run folder: {_plain(str(result.folder))}",
        jobs and f"Jobs: {jobs}.",
    ]
    return "\n\n".join(filter(None, blocks))


def _table(result: Result) -> str:
    figures = [*result.baseline, *sorted(result.measurements, key=lambda one: one.method != "worst")]
    if not figures:
        return ""
    lines = ["| Method | Norm | Level | Metric | Value | Samples |", "|---|---|---|---|---|---|"]
    for one in figures[:_MOST_ROWS]:
        level = "" if one.level is None else format_level(one.level)
        cells = (one.method, one.norm or "", level, one.metric, f"{one.value:.4g}", str(one.n))
        lines.append(f"| {' | '.join(map(_plain, cells))} |")
    more = len(figures) - _MOST_ROWS
    return "\n".join(lines) + (f"\n\nThe report has {more} more." if more > 0 else "")


def _plain(text: str) -> str:
    """Users' text must not become a link, an image or markup."""
    return re.sub(r"[\\`*_\[\]<>|#!&~:@]|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))
