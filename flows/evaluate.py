"""The `evaluate` flow."""

from pathlib import Path
from typing import Any

from proofmark.components.plugins import trusting
from proofmark.components.reporting.result import Result
from proofmark.conf.companions import no_model
from proofmark.conf.spec_file import SpecSource
from proofmark.flows.definition import flow
from proofmark.tasks.intake import check_format, choose_suite, load_model, prepare_data, select_methods
from proofmark.tasks.reporting import assess, visualise
from proofmark.tasks.run import open_run
from proofmark.tasks.studies import Intake, amplify, study_all
from proofmark.tasks.sweeps import sweep_all


@flow
def evaluate(
    spec: SpecSource,
    out: str | Path | None = None,
    trust_code: bool = False,
    model: Any = None,
    data: Any = None,
) -> Result:
    """What breaks the model? Runs the spec's attacks, perturbations and studies.

    Args:
        spec: The spec file, or its content.
        out: The run folder, which must be new. The default is under PROOFMARK_HOME.
        trust_code: Allow plugins, and model formats that can run code.
        model: From Python only: a torch module or a callable, in place of `model.path`.
        data: From Python only: a torch dataset or an (x, y) pair, in place of `data.path`.
    """
    with trusting(trust_code), open_run("evaluate", spec, out) as run:
        if model is None and run.spec.only_amplifies:
            amplify(run, prepare_data(run, run.spec.data, no_model(), data))
            assess(run, None, [], ())
            visualise(run, None, [])
            return run.result
        source = load_model(run, trust_code, model)
        subject = check_format(run, source, prepare_data(run, run.spec.data, source, data))
        if run.spec.needs_suite:
            choose_suite(run, subject)
            subject = check_format(run, source, prepare_data(run, run.spec.data, source, data))
        select_methods(run, subject, [*run.spec.sweeps, *run.spec.study_methods])
        conditions = study_all(run, Intake(run, source, subject, trust_code, data), sweep_all(run, subject))
        assess(run, subject, conditions, ("attack", "perturbation", "study"))
        visualise(run, subject, conditions)
    return run.result
