"""The `evaluate` flow."""

from pathlib import Path
from typing import Any

from proofmark.components.reporting.result import Result
from proofmark.conf.spec_file import SpecSource
from proofmark.flows.definition import flow
from proofmark.tasks.intake import check_format, choose_suite, load_model, prepare_data, select_methods
from proofmark.tasks.reporting import assess, visualise
from proofmark.tasks.run import open_run
from proofmark.tasks.sweeps import sweep_all


@flow
def evaluate(
    spec: SpecSource,
    out: str | Path | None = None,
    trust_code: bool = False,
    model: Any = None,
    data: Any = None,
) -> Result:
    """What breaks the model? Runs the spec's attacks and perturbations.

    Args:
        spec: The spec file, or its content.
        out: The run folder, which must be new. The default is under PROOFMARK_HOME.
        trust_code: Allow model formats that can run code.
        model: From Python only: a torch module or a callable, in place of `model.path`.
        data: From Python only: a torch dataset or an (x, y) pair, in place of `data.path`.
    """
    with open_run("evaluate", spec, out) as run:
        source = load_model(run, trust_code, model)
        subject = check_format(run, source, prepare_data(run, run.spec.data, source, data))
        if run.spec.needs_suite:
            choose_suite(run, subject)
            subject = check_format(run, source, prepare_data(run, run.spec.data, source, data))
        select_methods(run, subject, run.spec.sweeps)
        assess(run, subject, sweep_all(run, subject), ("attack", "perturbation"))
        visualise(run)
    return run.result
