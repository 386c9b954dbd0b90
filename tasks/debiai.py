"""The step that hands a run to DebiAI."""

from proofmark.components.debiai.export import export
from proofmark.components.errors import InputError
from proofmark.components.reporting.stored import Samples, StoredRun
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


def export_to_debiai(run: Run) -> None:
    """If the spec asks for it. A server that is down costs the run nothing but a warning."""
    if run.spec.debiai is not None and run.result.baseline:
        _export(run, run.spec.debiai.url, run.spec.debiai.project or run.spec.name)


@step("export to DebiAI")
def _export(run: Run, url: str, project: str) -> None:
    result = run.result
    stored = StoredRun(result, run.spec.model_dump(mode="json", exclude_none=True), Samples(result.folder))
    try:
        result.debiai_project = export([stored], url, f"{project[:80]}-{result.mlflow_run_id[:8]}")
    except InputError as error:
        result.warnings.append(f"{error} `proofmark debiai` can send the run folder later.")
