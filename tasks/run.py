"""The life of one run: its spec, its MLflow run and its folder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect.runtime import flow_run

from proofmark.components.reporting.folder import staged
from proofmark.components.reporting.hashes import hash_files
from proofmark.components.reporting.result import Result
from proofmark.conf.home import default_folder
from proofmark.conf.spec import Spec
from proofmark.conf.spec_file import SpecSource, load_spec, save_spec
from proofmark.tasks.tracking import Tracker


class Run:
    """What the tasks of a flow share. Not a dataclass, which Prefect would walk at every task call."""

    def __init__(self, spec: Spec, result: Result, tracker: Tracker, scratch: Path) -> None:
        self.spec, self.result, self.tracker, self.scratch = spec, result, tracker, scratch

    def record_inputs(self, role: str, files: Sequence[Path]) -> None:
        self.result.inputs += [one for one in hash_files(role, files) if one not in self.result.inputs]


@contextmanager
def open_run(flow: str, source: SpecSource, out: str | Path | None) -> Iterator[Run]:
    """The folder is in place before MLflow gets its copy, so a failing server loses nothing."""
    spec = load_spec(source)
    spec.require_work_for(flow)
    folder = Path(out).expanduser().resolve() if out else default_folder(spec.name, flow)
    tracker = Tracker(spec.name, flow, {"proofmark.flow": flow, "prefect.flow_run_id": str(flow_run.id)})
    try:
        with staged(folder) as draft, TemporaryDirectory() as scratch:
            result = Result(flow=flow, name=spec.name, mlflow_run_id=tracker.run_id, folder=draft)
            run = Run(spec, result, tracker, Path(scratch))
            yield run
            save_spec(run.spec, draft / "spec.yaml")
            (draft / "result.json").write_text(run.result.model_dump_json(indent=1), encoding="utf-8")
        run.result.folder = folder
        try:
            tracker.log_result(run.spec, run.result)
        except Exception as error:
            error.add_note(f"Logging to MLflow failed, but the run is complete in {folder}.")
            raise
    except BaseException as error:
        with suppress(Exception):  # The first error is the one to report.
            tracker.finish("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    tracker.finish("FINISHED")
