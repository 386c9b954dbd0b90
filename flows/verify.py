"""The `verify` flow."""

from pathlib import Path
from typing import Any

from proofmark.components.condition import Condition
from proofmark.components.plugins import trusting
from proofmark.components.reporting.result import Result
from proofmark.components.subject import Subject
from proofmark.conf.admission import Properties
from proofmark.conf.spec_file import SpecSource
from proofmark.flows.definition import flow
from proofmark.tasks.debiai import export_to_debiai
from proofmark.tasks.dossier import write_dossier
from proofmark.tasks.intake import check_format, load_model, prepare_data, select_methods
from proofmark.tasks.reporting import assess, visualise
from proofmark.tasks.run import Run, open_run
from proofmark.tasks.sweeps import clean_baseline
from proofmark.tasks.verification import check_properties, solve_properties, verify_samples


@flow
def verify(
    spec: SpecSource,
    out: str | Path | None = None,
    trust_code: bool = False,
    model: Any = None,
    data: Any = None,
) -> Result:
    """What can be proven? Decides the spec's properties and certificates.

    Args:
        spec: The spec file, or its content.
        out: The run folder, which must be new. The default is under PROOFMARK_HOME.
        trust_code: Allow plugins, and model formats that can run code.
        model: From Python only: a torch module, in place of `model.path`.
        data: From Python only: a torch dataset or an (x, y) pair, in place of `data.path`.
    """
    with trusting(trust_code), open_run("verify", spec, out) as run:
        source = load_model(run, trust_code, model)
        subject, conditions = None, []
        properties = check_properties(run, source)
        if run.spec.certificates:
            subject = check_format(run, source, prepare_data(run, run.spec.data, source, data))
            select_verifiers(run, subject)
            conditions = [clean_baseline(subject)]
        conditions = prove(run, subject, conditions, properties)
        assess(run, subject, conditions, ("certificate",))
        export_to_debiai(run)
        visualise(run, subject, conditions)
    return run.result


def select_verifiers(run: Run, subject: Subject) -> None:
    if run.spec.certificates:
        select_methods(run, subject, run.spec.verifiers)


def prove(
    run: Run, subject: Subject | None, conditions: list[Condition], properties: Properties
) -> list[Condition]:
    """The conditions so far, followed by the certificates'. The properties' verdicts go into the result."""
    for certificate in run.spec.certificates:
        assert subject is not None
        conditions = conditions + verify_samples(run, subject, certificate)
    write_dossier(run, properties, solve_properties(run, properties), subject, conditions)
    return conditions
