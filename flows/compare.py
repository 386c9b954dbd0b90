"""`proofmark compare`: which of these models suits the application? It needs only their run folders."""

from collections.abc import Sequence
from pathlib import Path

from proofmark.components.comparison.page import write_comparison
from proofmark.components.comparison.ranking import Ranking
from proofmark.components.comparison.runs import compare_runs
from proofmark.components.errors import InputError, suggest
from proofmark.components.plugins import trusting
from proofmark.components.replay.changes import check_folder
from proofmark.components.replay.findings import Replay
from proofmark.components.reporting.folder import staged
from proofmark.components.reporting.stored import TABLE, StoredRun


def compare(
    folders: Sequence[str | Path],
    out: str | Path | None = None,
    only: Sequence[str] = (),
    trust_code: bool = False,
) -> Ranking:
    """`out` is a new folder for the page. `only` names the methods to rank by."""
    if len(folders) < 2:
        raise InputError("Give two or more run folders to compare.")
    runs = [StoredRun.open(Path(folder)) for folder in folders]
    for run in runs:
        _require_unchanged(run)
    methods = {one.method for run in runs for one in (*run.result.baseline, *run.result.measurements)}
    for name in sorted(set(only) - methods):
        raise InputError(f"No run measured '{name}'. {suggest(name, methods)}")
    with trusting(trust_code):
        if trust_code:
            from proofmark.conf.reopen import load_plugins

            for run in runs:
                load_plugins(run)
        ranking = Ranking(compare_runs(runs, only=only))
    if not ranking.comparison.figures and not ranking.properties:
        reasons = [one.reason for one in ranking.refusals][:3] or ["They hold no figures."]
        raise InputError(" ".join(["These runs are not comparable.", *reasons]))
    if out is not None:
        with staged(Path(out)) as draft:
            write_comparison(ranking, draft)
    return ranking


def _require_unchanged(run: StoredRun) -> None:
    """In what a comparison reads: the figures, the table behind them, and the settings."""
    found = Replay()
    check_folder(found, run, only=(TABLE,))
    for change in found.changes.values():
        raise InputError(f"{run.folder} is not as it was written, so it is not ranked. {change}")
