"""The steps that make an evaluation and a verification into an audit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect.events import emit_event
from prefect.runtime import flow_run

from proofmark.components.assessment.requirements import Judgement
from proofmark.components.comparison.audit import AuditRecord
from proofmark.components.comparison.baseline import against, cautions, judge
from proofmark.components.errors import InputError
from proofmark.components.reporting.junit import JUNIT_FILE, write_junit
from proofmark.components.reporting.result import Result
from proofmark.components.reporting.stored import Samples, StoredRun, read_spec
from proofmark.conf.spec import Spec
from proofmark.conf.spec_file import save_spec
from proofmark.tasks.baselines import AuditHistory
from proofmark.tasks.run import Run
from proofmark.tasks.step import step
from proofmark.tasks.tracking import needing_mlflow, without_login

PASSED, FAILED = "proofmark.audit.passed", "proofmark.audit.failed"


@step("baseline")
def fetch_baseline(run: Run, rebaseline: bool) -> StoredRun | None:
    """One that is pinned but lost is an undetermined requirement: the audit still measures."""
    run.result.audit = AuditRecord()
    if run.spec.audit.baseline is not None:
        if rebaseline:
            raise InputError("The spec names its baseline. To move it, change audit.baseline.")
        return StoredRun.open(run.spec.audit.baseline)
    history = AuditHistory(run.spec.name)
    with needing_mlflow():
        run.result.audit.baseline = pinned = history.baseline()
    try:
        return history.download(pinned, run.scratch / "baseline") if pinned else None
    except InputError as error:
        if not rebaseline:
            reason = f"{error} Restore it, or move the baseline with `proofmark audit --rebaseline`."
            run.result.requirements.append(
                Judgement(requirement="comparable with the baseline", verdict="undetermined", reason=reason)
            )
        return None


def keep_suite(run: Run, baseline: StoredRun | None) -> None:
    """The default suite follows the data's spread and the machine's speed, so only the baseline chooses it."""
    if baseline is None or not run.spec.needs_suite:
        return
    if not any(one.kind in ("attack", "perturbation") for one in baseline.result.measurements):
        return  # Such as a folder of `verify`, which chose no suite.
    content, chosen = run.spec.model_dump(mode="json", exclude_none=True), baseline.spec
    content |= {section: chosen.get(section, []) for section in ("attacks", "perturbations")}
    content["constraints"]["budget"] = content["constraints"]["budget"] or chosen["constraints"].get(
        "budget", {}
    )
    if not (run.spec.data.limit or run.spec.data.sample):
        content["data"]["sample"] = chosen["data"].get("sample")
    run.spec = Spec.model_validate(content)


def needs_samples(spec: Spec) -> bool:
    """Properties alone need none."""
    asked = spec.data.path or spec.sweeps or spec.studies or spec.certificates or spec.requirements
    return bool(asked or not spec.properties)


@step("comparison with the baseline")
def compare(run: Run, baseline: StoredRun | None, rebaseline: bool) -> None:
    """Moving the baseline accepts what differs from it, but never an unmet requirement."""
    result = run.result
    assert result.audit is not None
    first = result.audit.baseline is None and baseline is None
    pinned = result.passed and (first or rebaseline)
    if baseline is not None:
        save_spec(run.spec, result.folder / "spec.yaml")
        audit = StoredRun(result, read_spec(result.folder), Samples(result.folder))
        result.audit = against(baseline, audit, run.spec.audit.alpha)
        judged = judge(result.audit)
        if pinned:
            accepted = (one for one in judged if one.verdict != "meets")
            result.warnings += [
                f"Accepted by moving the baseline, though not {one.requirement}." for one in accepted
            ]
        else:
            result.requirements += judged
        result.warnings += cautions(baseline.result, result)
    if rebaseline and not pinned:
        result.warnings.append(
            "The baseline was not moved, because this audit does not meet its requirements."
        )
    result.audit.pinned = pinned
    write_junit(result, result.folder / JUNIT_FILE)


@step("trend")
def remember(result: Result, rebaseline: bool) -> None:
    """Once MLflow holds the whole run, so that a baseline always has its files."""
    assert result.audit is not None
    history = AuditHistory(result.name)
    with needing_mlflow():
        if result.audit.pinned and rebaseline:
            history.pin(result.mlflow_run_id)
        elif result.audit.pinned:
            history.baseline()
        history.extend_trend(result.mlflow_run_id, result.passed, len(result.audit.regressions))


def outcome(result: Result) -> tuple[str, str]:
    """The name and the message of the Prefect run's last state."""
    assert result.audit is not None
    unmet = [one.requirement for one in result.requirements if one.verdict != "meets"]
    name = "Completed" if result.passed else "Regressed" if result.audit.regressions else "Unmet"
    first = [f"First: {unmet[0]}."] if unmet else []
    return name, " ".join([result.headline, *first, *result.audit.summary])


def announce(result: Result) -> None:
    assert result.audit is not None
    state, message = outcome(result)
    unmet = [f"{one.requirement}: {one.reason}" for one in result.requirements if one.verdict != "meets"]
    details = {"changed": result.audit.changed, "unmet": unmet[:20], "mlflow_run_id": result.mlflow_run_id}
    _emit(PASSED if result.passed else FAILED, result.name, {"state": state, "message": message, **details})


@contextmanager
def announcing_errors() -> Iterator[None]:
    """An audit that could not run has not passed, and nobody may be watching."""
    try:
        yield
    except Exception as error:
        name = str(flow_run.name).removeprefix("audit ")
        _emit(FAILED, name, {"state": "Failed", "message": without_login(str(error))[:2000]})
        raise


def _emit(event: str, name: str, payload: dict[str, Any]) -> None:
    resource = {"prefect.resource.id": f"proofmark.audit.{name}", "prefect.resource.name": name}
    emit_event(event, resource, payload=payload)
