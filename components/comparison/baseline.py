"""Holds an audit against its baseline: what changed, what fell, and what can no longer be compared."""

from collections.abc import Iterator
from typing import Any

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.assessment.requirements import Judgement
from proofmark.components.comparison.audit import AuditRecord
from proofmark.components.comparison.difference import Difference, Refusal
from proofmark.components.comparison.footing import Footing
from proofmark.components.comparison.paired import Figure, by_figure
from proofmark.components.comparison.runs import compare_runs
from proofmark.components.reporting.result import Result
from proofmark.components.reporting.stored import StoredRun

MOST_NAMED = 5
_MOVE = "If that is meant, move the baseline with `proofmark audit --rebaseline`."
_FILES_OF = {
    "model": ("model",),
    "data": ("data", "study_data"),
    "spec": ("property", "mask", "plugin", "study_model"),
}
_OPERATIONAL = {"name", "audit", "scale", "device", "debiai", "dossier", "train", "exports", "plugins"}
"""Sections that change no figure of an audit, or only through files."""
_PLACES = {"path", "labels", "vnnlib", "mask"}
"""Keys that name files, which are compared by content."""


def against(baseline: StoredRun, audit: StoredRun, alpha: float) -> AuditRecord:
    comparison = compare_runs([baseline, audit], other_data=True)
    changes = dict(_changes(baseline, audit))
    return AuditRecord(
        baseline=baseline.result.mlflow_run_id,
        baseline_started=baseline.result.started,
        changed=[what for what in changes if what in _FILES_OF],
        changes=list(changes.values()),
        differences=comparison.differences,
        regressions=[
            one for one in comparison.differences if one.better == "first" and (one.p_adjusted or 0) < alpha
        ],
        not_compared=list(_not_compared(baseline, audit, comparison.refusals)),
    )


def judge(record: AuditRecord) -> list[Judgement]:
    """What cannot be compared is undetermined, so that dropping or weakening an attack never passes."""
    found = [_regression(one) for one in record.regressions]
    found += [
        Judgement(
            requirement=f"comparable with the baseline ({_some(one.figures)})",
            verdict="undetermined",
            reason=f"{one.reason} {_MOVE}",
        )
        for one in record.not_compared
    ]
    if record.differences and not record.regressions:
        paired = all(one.paired for one in record.differences)
        test = "on the same samples" if paired else "unpaired, since the samples differ"
        reason = f"None of {len(record.differences)} figures is worse by more than noise ({test})."
        found.append(Judgement(requirement="no worse than the baseline", verdict="meets", reason=reason))
    return found


def cautions(baseline: Result, audit: Result) -> Iterator[str]:
    """Subgroups, classes and studies are many and have no common test. Requirements bound them."""
    before, now = _details(baseline), _details(audit)
    if gone := [name for name in before if name not in now]:
        yield f"The baseline has figures of subgroups, classes or studies that this audit lacks: {_some(gone)}."
    moved = [
        f"{name} from {one.value:.4g} to {now[name].value:.4g}"
        for name, one in before.items()
        if name in now and (one.ci[1] < now[name].ci[0] or now[name].ci[1] < one.ci[0])
    ]
    if moved:
        yield f"Moved since the baseline, so far that the intervals do not meet: {_some(moved)}."


def _regression(one: Difference) -> Judgement:
    figure = Figure(one.kind, one.method, one.norm, one.level, one.metric)
    return Judgement(
        requirement=f"no worse than the baseline ({figure})",
        verdict="does not meet",
        reason=f"From {one.first:.4g} to {one.second:.4g} on {one.n} samples; "
        f"{'paired' if one.paired else 'unpaired'} test, corrected p = {one.p_adjusted:.2g}.",
        value=one.second,
    )


def _not_compared(baseline: StoredRun, audit: StoredRun, refusals: list[Refusal]) -> Iterator[Refusal]:
    """A figure that only the audit has is no loss."""
    before, now = _headlines(baseline.result), _headlines(audit.result)
    for refusal in refusals:
        if shared := [name for name in refusal.figures if name in before and name in now]:
            yield Refusal(reason=refusal.reason, figures=shared)
    if baseline.result.baseline and audit.result.baseline:
        had, has = baseline.result.baseline[0].n, audit.result.baseline[0].n
        if 2 * has <= had:
            reason = (
                f"This audit has {has:,} samples and the baseline {had:,}, so a fall could pass for noise."
            )
            yield Refusal(reason=reason, figures=["the number of samples"])
    held = {*now, *_families(audit.result)}
    if lacking := [name for name in (*before, *_families(baseline.result)) if name not in held]:
        yield Refusal(reason="The baseline measured this, and this audit does not.", figures=lacking)
    if gone := [
        one.path
        for one in baseline.result.inputs
        if one.role == "property" and one.sha256 not in audit.hashes("property")
    ]:
        yield Refusal(reason="The baseline decided this property, which is gone or was edited.", figures=gone)


def _headlines(result: Result) -> list[str]:
    return [str(figure) for figure in by_figure([*result.baseline, *result.measurements])]


def _families(result: Result) -> list[str]:
    """Each study and each division into subgroups. Single groups come and go with the data."""
    studies = (f"the study {study.name}" for study in result.studies)
    return list(
        dict.fromkeys([*studies, *(f"subgroups by {' × '.join(one.by)}" for one in result.subgroups)])
    )


def _details(result: Result) -> dict[str, Measurement]:
    return {
        " ".join(
            (str(Figure(one.kind, one.method, one.norm, one.level, one.metric)), *one.by, *one.group)
        ): one
        for one in (*result.subgroups, *result.per_class, *result.study_figures)
    }


def _changes(baseline: StoredRun, audit: StoredRun) -> Iterator[tuple[str, str]]:
    def differ(*roles: str) -> list[str]:
        return [role for role in roles if baseline.hashes(role) != audit.hashes(role)]

    if not (baseline.hashes("model") and audit.hashes("model")):
        yield "model", "The model may have changed: it came from Python, and has no hash."
    elif differ("model"):
        first, second = (run.hashes("model")[0][:12] for run in (baseline, audit))
        yield (
            "model",
            "The model changed" + (f": SHA-256 {first} became {second}." if first != second else "."),
        )
    sampled = baseline.result.baseline and audit.result.baseline
    if differ(*_FILES_OF["data"]) or (sampled and Footing(baseline).other_data(Footing(audit))):
        yield "data", "The data changed: other content, or other samples of it."
    names = [name for name in baseline.spec | audit.spec if name not in _OPERATIONAL]
    edited = [name for name in names if _content(baseline.spec.get(name)) != _content(audit.spec.get(name))]
    if edited := edited + [f"{role} files" for role in differ(*_FILES_OF["spec"])]:
        yield "spec", f"The spec changed: {', '.join(edited)}."
    old, new = baseline.result.versions, audit.result.versions
    if updated := [
        f"{name} {old[name]} to {new[name]}" for name in old if old[name] != new.get(name, old[name])
    ]:
        yield "versions", f"Libraries changed: {', '.join(updated)}."


def _content(section: Any) -> Any:
    """Without places and empty entries, which `spec.yaml` may leave out."""
    if isinstance(section, dict):
        kept = {str(key): _content(value) for key, value in section.items() if key not in _PLACES}
        return {key: value for key, value in kept.items() if value is not None} or None
    return [_content(one) for one in section] or None if isinstance(section, list) else section


def _some(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return "; ".join(names[:MOST_NAMED]) + more
