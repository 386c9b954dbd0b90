"""What the commands print."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf, isnan
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from proofmark.components.reporting.wording import detailed_rows, figure, higher_is_better, row
from proofmark.components.settings import format_level

if TYPE_CHECKING:
    from proofmark.components.assessment.metrics import Measurement
    from proofmark.components.reporting.result import Result
    from proofmark.components.training.improvement import Improvement
    from proofmark.flows.check import Check

MOST_ROWS = 20
MOST_STUDY_ROWS = 6
_COLOURS = {"meets": "green", "does not meet": "red", "undetermined": "yellow"}

# No markup: names from users' files stay text.
_console = Console(markup=False, highlight=False, emoji=False)


def say(message: str, style: str | None = None) -> None:
    _console.print(_printable(message), style=style, soft_wrap=True)


def _printable(text: str) -> str:
    """A name in a file from elsewhere must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def show_result(result: Result) -> None:
    _show_measurements([*result.baseline, *result.measurements])
    for figures in (
        [one for one in result.worst_groups if one.kind == "clean"],
        *(s.figures for s in result.studies),
    ):
        if detailed := detailed_rows(
            [one.model_copy(update={"drop": None, "repeats": None}) for one in figures]
        ):
            show_table(list(detailed[0]), [list(cells.values()) for cells in detailed], MOST_STUDY_ROWS)
    if result.improvement:
        _show_improvement(result.improvement)
    for file in (file for study in result.studies for file in study.files):
        say(f"Written: {result.folder / file}")
    judged = sorted(result.requirements, key=lambda one: one.verdict == "meets")
    if judged:
        rows: list[list[str | Text]] = [
            [Text(one.verdict, _COLOURS[one.verdict]), one.requirement, one.reason] for one in judged
        ]
        show_table(["Verdict", "Requirement", "Found"], rows, MOST_ROWS)
    _warn(result.all_warnings)
    say(result.headline, _COLOURS[result.verdict] if judged else None)
    if result.model_file:
        say(f"Model: {result.folder / result.model_file}")
    if result.dossier:
        say(f"Dossier: {result.folder / result.dossier.page}")
    say(f"Report: {result.report}")


def _show_measurements(measurements: list[Measurement]) -> None:
    shown = measurements
    if len(shown) > MOST_ROWS:
        shown = [one for one in shown if one.kind != "attack" or one.method == "worst" or one.level is None]
    if len(shown) > MOST_ROWS and any(one.kind == "perturbation" for one in shown):
        worst = {
            (one.method, one.metric): one for one in sorted(shown, key=_harm) if one.kind == "perturbation"
        }
        shown = [one for one in shown if one.kind != "perturbation" or one is worst[one.method, one.metric]]
        say("Each perturbation is shown at its most harmful level. The report has them all.")
    if shown:
        show_table(list(row(shown[0])), [list(row(one).values()) for one in shown], MOST_ROWS)


def _harm(one: Measurement) -> float:
    return inf if isnan(one.value) else -one.value if higher_is_better(one.metric) else one.value


def _show_improvement(improvement: Improvement) -> None:
    models = [one for one in (improvement.before, *improvement.after) if one]
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for model in models:
        for one in model.figures:
            if one.kind != "attack" or one.method == "worst":
                found = row(one)
                key = f"{found['Method']} {found['Level']}".strip(), one.metric
                cells.setdefault(key, {})[model.name] = f"{found['Value']} ({found['95% interval']})"
    if len(models) > 1:
        rows = [[*key, *(values.get(one.name, "") for one in models)] for key, values in cells.items()]
        show_table(["Condition", "Metric", *(one.name for one in models)], rows, MOST_ROWS)
    if len(improvement.after) > 1:
        say(f"Chosen: {improvement.chosen}")
    if entry := improvement.registered:
        alias = f"with the alias {entry.aliases[0]}." if entry.aliases else f"with no alias. {entry.withheld}"
        say(f"Registered as version {entry.version} of {entry.name}, {alias}")


def show_check(check: Check) -> None:
    """What was found comes last, where it does not scroll away."""
    usable = defaultdict[str, list[str]](list)
    refused = defaultdict[tuple[str, str], list[str]](list)
    for one in check.choices:
        (usable[one.family] if one.usable else refused[one.family, one.reason]).append(one.method)
    if usable:
        show_table(["Family", "Can run"], [[family, ", ".join(names)] for family, names in usable.items()])
    if refused:
        rows = [[family, ", ".join(names), reason] for (family, reason), names in refused.items()]
        show_table(["Family", "Cannot run", "Reason"], rows)
    show_table([], [list(fact) for fact in check.findings.facts.items()])
    _warn(check.findings.warnings)


def show_demo(results: dict[str, list[Result]]) -> None:
    cells: dict[str, list[str]] = {}
    for trained, verified in results.values():
        attacked = [one for one in trained.measurements if one.method == "worst"]
        cells.setdefault("clean", []).append(figure(trained.baseline[0].value, "accuracy"))
        for word, measurements in (("attacked", attacked), ("proven", verified.measurements)):
            for one in measurements:
                label = f"{word}, {one.norm} {format_level(one.level or 0)}"
                cells.setdefault(label, []).append(figure(one.value, one.metric))
    show_table(["Accuracy", *results], [[label, *values] for label, values in cells.items()])
    say("Within each budget, the true accuracy is at most the attacked one, and at least the proven one.")
    for result in (result for runs in results.values() for result in runs):
        say(f"Report: {result.report}")
    say(f"Specs and data, to edit and run again: {result.folder.parent}")


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", "yellow")


def show_table(headings: list[str], rows: Sequence[Sequence[str | Text]], most: int | None = None) -> None:
    table = Table(
        *map(_printable, headings),
        box=box.SIMPLE_HEAD,
        show_header=bool(headings),
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for cells in rows[:most]:
        table.add_row(*(cell if isinstance(cell, Text) else _printable(cell) for cell in cells))
    for column in table.columns:
        column.overflow = "fold"  # A narrow terminal must not cut a name or a figure short.
    if most is not None and len(rows) > most:
        table.caption = f"{len(rows) - most} more in the report"
    _console.print(table, "")
