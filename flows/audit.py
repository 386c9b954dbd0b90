"""The `audit` flow."""

from pathlib import Path
from typing import Any

from proofmark.components.plugins import trusting
from proofmark.components.reporting.result import Result
from proofmark.conf.spec_file import SpecSource
from proofmark.flows.definition import failed, flow
from proofmark.flows.evaluate import attack, open_subject
from proofmark.flows.verify import prove, select_verifiers
from proofmark.tasks import audit as steps
from proofmark.tasks.bracket import check_soundness, count_counterexamples
from proofmark.tasks.debiai import export_to_debiai
from proofmark.tasks.intake import load_model
from proofmark.tasks.reporting import assess, visualise
from proofmark.tasks.run import open_run
from proofmark.tasks.studies import Intake
from proofmark.tasks.verification import check_properties


@flow
def audit(
    spec: SpecSource,
    out: str | Path | None = None,
    trust_code: bool = False,
    model: Any = None,
    data: Any = None,
    rebaseline: bool = False,
) -> Result:
    """Does it still hold? Evaluates and verifies, judges every requirement, and compares with the baseline.

    Args:
        spec: The spec file, or its content.
        out: The run folder, which must be new. The default is under PROOFMARK_HOME.
        trust_code: Allow plugins, and model formats that can run code.
        model: From Python only: a torch module or a callable, in place of `model.path`.
        data: From Python only: a torch dataset or an (x, y) pair, in place of `data.path`.
        rebaseline: Make this audit the baseline, if it meets the spec's requirements.
    """
    with steps.announcing_errors(), trusting(trust_code):
        with open_run("audit", spec, out) as run:
            baseline = steps.fetch_baseline(run, rebaseline)
            steps.keep_suite(run, None if rebaseline else baseline)
            source = load_model(run, trust_code, model)
            properties = check_properties(run, source)
            subject, conditions = None, []
            if data is not None or steps.needs_samples(run.spec):
                subject = open_subject(run, source, data)
                select_verifiers(run, subject)
                conditions = attack(run, Intake(run, source, subject, trust_code, data))
            conditions = count_counterexamples(run, subject, prove(run, subject, conditions, properties))
            assess(run, subject, conditions, ("attack", "perturbation", "study", "certificate"))
            check_soundness(run, conditions)
            steps.compare(run, baseline, rebaseline)
            export_to_debiai(run)
            visualise(run, subject, conditions)
        steps.remember(run.result, rebaseline)
    steps.announce(run.result)
    return run.result if run.result.passed else failed(run.result, *steps.outcome(run.result))
