"""The life of one run: its spec, its MLflow run, its folder and its finished jobs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from prefect import get_run_logger
from prefect.runtime import flow_run

from proofmark.components.errors import Outage
from proofmark.components.progress import shown_on
from proofmark.components.reporting.folder import staged
from proofmark.components.reporting.result import Result, write_result
from proofmark.conf.home import default_folder
from proofmark.conf.jobs.origins import Origins
from proofmark.conf.jobs.workspace import Workspace, drop_note, needing_space
from proofmark.conf.spec import Spec
from proofmark.conf.spec_file import SpecSource, load_spec, save_spec
from proofmark.tasks.display import name_run, progress_artifact, summarise
from proofmark.tasks.leftovers import settle_dead_runs
from proofmark.tasks.on_dask import Cluster
from proofmark.tasks.on_pool import no_gpu, pool_obstacle
from proofmark.tasks.tracking import Tracker, brief


class Run:
    """What the tasks of a flow share."""

    def __init__(
        self,
        spec: Spec,
        result: Result,
        tracker: Tracker,
        scratch: Path,
        workspace: Workspace,
        origins: Origins,
    ) -> None:
        self.spec, self.result, self.tracker, self.scratch = spec, result, tracker, scratch
        self.workspace, self.origins, self.cluster = workspace, origins, Cluster(spec.scale)
        self.places = Counter[str]()
        """How many jobs were done where."""
        self.device = spec.device
        """As the user asked. If only the pool has a GPU, `spec` says `auto` for this process's part."""
        if spec.device == "cuda" and not torch.cuda.is_available():
            if obstacle := pool_obstacle():
                raise no_gpu(obstacle)
            self.spec = spec.model_copy(update={"device": "auto"})

    def record_inputs(self, role: str, files: Sequence[Path], unread: frozenset[Path] = frozenset()) -> None:
        hashes = self.origins.bundle(files, unread=unread).hashes if files else []
        named = [one.model_copy(update={"role": role}) for one in hashes]
        self.result.inputs += [one for one in named if one not in self.result.inputs]

    def warn(self, warning: str) -> None:
        if warning not in self.result.warnings:
            self.result.warnings.append(warning)
            get_run_logger().warning("%s", warning)


@contextmanager
def open_run(flow: str, source: SpecSource, out: str | Path | None) -> Iterator[Run]:
    """The folder is in place before MLflow gets its copy, so a failing server loses nothing."""
    origins = Origins()  # Before the spec, which runs the plugins.
    spec = load_spec(source)
    spec.require_work_for(flow)
    folder = Path(out).expanduser().resolve() if out else default_folder(spec.name, flow)
    name_run(f"{flow} {spec.name[:80]}")
    with needing_space(), closing(Workspace()) as workspace:
        tags = {"proofmark.flow": flow, "prefect.flow_run_id": str(flow_run.id)}
        tracker = Tracker.start(spec.name, flow, tags)
        with _ending_on_failure(tracker, workspace), staged(folder) as draft, TemporaryDirectory() as scratch:
            workspace.note(
                mlflow_run=tracker.run_id, flow_run=str(flow_run.id), folder=str(folder), draft=str(draft)
            )
            settle_dead_runs()
            result = Result(flow=flow, name=spec.name, mlflow_run_id=tracker.run_id, folder=draft)
            run = Run(spec, result, tracker, Path(scratch), workspace, origins)
            with closing(run.cluster), shown_on(progress_artifact):
                yield run
            run.spec = run.spec.model_copy(update={"device": run.device})
            save_spec(run.spec, draft / "spec.yaml")
            write_result(run.result, source)
        run.result.folder = folder
        workspace.clear()
        _publish(run)


@contextmanager
def _ending_on_failure(tracker: Tracker, workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if workspace.holds_work:
            error.add_note("Finished work is kept: the same command goes on from there.")
        with suppress(Exception):  # The first error is the one to report, and the note outlives us.
            tracker.finish("FAILED" if isinstance(error, Exception) else "KILLED")
            drop_note(workspace.folder)
        raise


def _publish(run: Run) -> None:
    result, tracker = run.result, run.tracker
    try:
        run.workspace.note(complete="yes")
        tracker.log_result(run.spec.model_dump(mode="json", exclude_none=True), result)
        for place, count in (+run.places).items():
            tracker.client.set_tag(tracker.run_id, f"proofmark.jobs.{place}", count)
        tracker.finish("FINISHED")
    except Exception as error:
        raise Outage(
            f"The run is complete in {result.folder}, but MLflow did not take its copy: {brief(error)} "
            "Once MLflow works again, the next run on this machine uploads it."
        ) from error
    drop_note(run.workspace.folder)
    summarise(result, tracker.experiment_id, run.places)
