"""The `evaluate` flow."""

from pathlib import Path
from typing import Any

from proofmark.components.condition import Condition
from proofmark.components.models.load import Source
from proofmark.components.plugins import trusting
from proofmark.components.reporting.result import Result
from proofmark.components.subject import Subject
from proofmark.conf.companions import no_model
from proofmark.conf.spec_file import SpecSource
from proofmark.flows.definition import flow
from proofmark.tasks.debiai import export_to_debiai
from proofmark.tasks.intake import check_format, choose_suite, load_model, prepare_data, select_methods
from proofmark.tasks.reporting import assess, visualise
from proofmark.tasks.run import Run, open_run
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
        subject = open_subject(run, source, data)
        conditions = attack(run, Intake(run, source, subject, trust_code, data))
        assess(run, subject, conditions, ("attack", "perturbation", "study"))
        export_to_debiai(run)
        visualise(run, subject, conditions)
    return run.result


def open_subject(run: Run, source: Source, data: Any) -> Subject:
    """The model with its data. A spec that lists no methods gets the default suite, and its sample."""
    if run.spec.needs_suite:
        choose_suite(run, source, data)
    return check_format(run, source, prepare_data(run, run.spec.data, source, data))


def attack(run: Run, intake: Intake) -> list[Condition]:
    """The clean condition, then those of the attacks, the perturbations and the studies."""
    select_methods(run, intake.subject, [*run.spec.sweeps, *run.spec.study_methods])
    return study_all(run, intake, sweep_all(run, intake.subject))
