"""Closes a dossier: the tables over all goals, the page and the manifest."""

import csv
import platform
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from proofmark.components.dossier.filing import Filing, append_table, values_in_brief, width_in_brief
from proofmark.components.dossier.manifest import DOSSIER, MANIFEST, PAGE, Goal, Manifest, Summary
from proofmark.components.reporting.hashes import hash_folder
from proofmark.components.reporting.page import write_page
from proofmark.components.reporting.result import Result
from proofmark.components.verification.records import product


def close(filing: Filing, result: Result, seed: int, tolerance: float | None) -> Summary:
    write_instances(filing.path(f"{DOSSIER}/instances.csv"), filing.instances)
    append_table(filing.path(f"{DOSSIER}/methods.csv"), list(map(_method_row, filing.goals)))
    manifest = Manifest(
        name=result.name,
        started=result.started,
        verifier=product(),
        versions=result.versions | {"python": platform.python_version()},
        platform=platform.platform(),
        seed=seed,
        inputs=result.inputs,
        preprocessing=filing.preprocessing,
        tolerance=tolerance,
        settings=filing.settings,
        gaps=list(_gaps(filing)),
        goals=filing.goals,
    )
    summary = Summary(
        declared=filing.settings.declared,
        results=_total(goal.results for goal in filing.goals),
        comparison=_total(goal.comparison for goal in filing.goals),
    )
    write_page(
        filing.path(PAGE),
        "dossier.html",
        manifest=manifest,
        summary=summary,
        goals=list(zip(filing.goals, filing.shown, strict=True)),
        errors=filing.errors,
        local=lambda name: name.removeprefix(f"{DOSSIER}/"),
        values=values_in_brief,
        width=width_in_brief,
    )
    manifest = manifest.model_copy(update={"files": hash_folder(filing.folder / DOSSIER, filing.folder)})
    filing.path(MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return summary


def write_instances(path: Path, instances: list[tuple[str, str, str]]) -> None:
    """In the competition's format."""
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(instances)


def _total(tallies: Iterable[dict]) -> dict:
    total = Counter[str]()
    for one in tallies:
        total.update(one)
    return dict(total)


def _method_row(goal: Goal) -> dict[str, object]:
    return {
        "goal": goal.name,
        "method": goal.question["method"],
        "reason": goal.reason,
        "time_limit_s": goal.question["timeout"],
        "input_dimension": goal.inputs,
        "nodes": goal.nodes,
        "weights": goal.weights,
    }


def _gaps(filing: Filing) -> Iterator[str]:
    settings, declared = filing.settings, filing.settings.declared
    if declared is None:
        yield "No level is declared (dossier.declared), so no result is comparable with one."
    elif not (declared.source and declared.basis):
        yield "The declared half-width lacks its source or its basis (dossier.declared)."
    if not settings.instructions_for_use:
        yield "The instructions for use are not named (dossier.instructions_for_use)."
    if not settings.risk_file:
        yield "No risk management file is named (dossier.risk_file)."
    if not settings.provenance and any(goal.kind == "certificate" for goal in filing.goals):
        yield "The provenance of the samples is not given (dossier.provenance)."
    if any(goal.kind == "property" and goal.name not in settings.must_hold for goal in filing.goals):
        yield "Some VNN-LIB files are the only statement of their property (dossier.must_hold)."
