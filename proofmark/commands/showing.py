"""What `replay` and `compare` print."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from proofmark.components.reporting import wording
from proofmark.terminal import say, show_table

if TYPE_CHECKING:
    from proofmark.components.comparison.ranking import Ranking
    from proofmark.components.replay.findings import Replay

MOST_LINES = 40
_MARKS = {"better": (" +", "green"), "worse": (" -", "red"), "": ("", "")}


def show_replay(found: Replay) -> None:
    _lines("Checked:", [f"{count:,} {what}" for what, count in found.checked.items() if count])
    _lines("Not checked:", found.unchecked, "yellow")
    _lines("Changed:", list(dict.fromkeys(found.changes.values())), "red")
    for status, heading in (("fails", "Failed:"), ("stale", "Stale:")):
        _lines(
            heading, [f"{one.result}: {one.reason}" for one in found.faults if one.status == status], "red"
        )
    for note in found.notes:
        say(note)
    say(found.headline, "green" if found.passed else "red")


def show_ranking(ranking: Ranking, page: Path) -> None:
    rows: list[list[str | Text]] = []
    for figure in ranking.headline_figures:
        measured = zip(
            ranking.comparison.figures[figure], map(_MARKS.__getitem__, ranking.marks(figure)), strict=True
        )
        cells = [
            Text(wording.figure(one.value, one.metric) + sign, colour) for one, (sign, colour) in measured
        ]
        rows.append([str(figure), *cells])
    rows += [[name, *results] for name, results in ranking.properties.items()]
    show_table(["Figure", *ranking.names], rows, MOST_LINES)
    if any(one.wins for one in ranking.standings):
        say("A - is significantly worse than another run. A + is better than another, and worse than none.")
        say("")
    if ranking.ranks:
        standings = [
            [str(one.rank), one.name, str(one.wins), str(one.losses), one.requirements]
            for one in ranking.standings
        ]
        show_table(["Rank", "Run", "Wins", "Losses", "Its requirements"], standings)
    refused = [f"{wording.listing(one.figures, 3)}. {one.reason}" for one in ranking.refusals]
    _lines("Not comparable:", refused, "yellow")
    say(ranking.verdict)
    say(f"Report: {page}")


def _lines(heading: str, lines: list[str], style: str | None = None) -> None:
    if lines:
        say(heading, style)
        for line in lines[:MOST_LINES]:
            say(f"  {line}")
        if len(lines) > MOST_LINES:
            say(f"  and {len(lines) - MOST_LINES:,} more")
