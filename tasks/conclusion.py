"""The end of `improve`: which model is chosen, and how each differs from the one before."""

from pathlib import Path

from proofmark.components.comparison.difference import Difference
from proofmark.components.comparison.paired import differences
from proofmark.components.reporting.result import Result
from proofmark.components.training.improvement import Contender, Improvement
from proofmark.tasks.contenders import OF_THE_RUN, Entry
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


@step("before and after")
def conclude(run: Run, before: Entry | None, entries: list[Entry]) -> Entry:
    """Compare the models, and make the run's own result and top folder those of the best."""
    after = [entry for entry in entries if entry is not before]
    chosen = max(after, key=_merit)
    contenders = [_contender(run, entry, before, chosen) for entry in after]
    run.result.improvement = Improvement(
        before=before and _contender(run, before, None, chosen), after=contenders, chosen=chosen.name
    )
    found, warnings = chosen.run.result, run.result.warnings
    for key in Result.model_fields.keys() - OF_THE_RUN - {"improvement"}:
        setattr(run.result, key, getattr(found, key))
    run.result.inputs += [one for one in found.inputs if one not in run.result.inputs]
    run.result.selection += [one for one in found.selection if one not in run.result.selection]
    run.result.warnings = warnings + found.warnings
    for entry in after:
        assert entry.run.result.training is not None
        if entry is not chosen:
            run.result.warnings += [f"{entry.name}: {one}" for one in entry.run.result.training.warnings]
    run.spec = run.spec.model_copy(update={"perturbations": chosen.run.spec.perturbations})
    _move_up(found.folder, run.result.folder)
    return chosen


def _merit(entry: Entry) -> tuple[bool, bool, float, float, float]:
    """The test figures count only through the requirements, so that choosing does not flatter them."""
    result = entry.run.result
    assert result.training is not None
    kept = result.training.standing or result.training.kept
    return (
        not result.training.kept.collapsed,
        result.passed,
        entry.eps,
        kept.validation_accuracy or 0.0,
        -kept.validation_loss,
    )


def _contender(run: Run, entry: Entry, before: Entry | None, chosen: Entry) -> Contender:
    result = entry.run.result
    return Contender(
        name=entry.name,
        figures=[*result.baseline, *result.measurements],
        folder="." if entry is chosen else result.folder.relative_to(run.result.folder).as_posix(),
        training=result.training,
        # A requirement that was not measured on this model is not met by it.
        meets=result.passed and len(result.requirements) >= len(chosen.run.result.requirements),
        changes=[] if before is None else _changes(run, before.run.result, result),
    )


def _changes(run: Run, before: Result, after: Result) -> list[Difference]:
    first, second = ([*one.baseline, *one.measurements] for one in (before, after))
    return differences(before.folder, first, after.folder, second, metrics=run.spec.metrics)


def _move_up(folder: Path, top: Path) -> None:
    for path in list(folder.iterdir()):
        path.rename(top / path.name)
    folder.rmdir()
    if not any(folder.parent.iterdir()):
        folder.parent.rmdir()
