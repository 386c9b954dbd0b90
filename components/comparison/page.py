"""Writes a comparison: `compare.html` and `compare.json`."""

from pathlib import Path

from proofmark.components.comparison.difference import Difference
from proofmark.components.comparison.ranking import Ranking
from proofmark.components.reporting import wording
from proofmark.components.reporting.curves import overlaid
from proofmark.components.reporting.page import write_page

PAGE = "compare.html"


def write_comparison(ranking: Ranking, folder: Path) -> None:
    record, figures = ranking.record, ranking.comparison.figures
    (folder / "compare.json").write_text(record.model_dump_json(indent=1), encoding="utf-8")
    curves = overlaid(
        {name: [each[at] for each in figures.values()] for at, name in enumerate(ranking.names)}
    )
    write_page(folder / PAGE, "compare.html", ranking=ranking, record=record, curves=curves, row_of=_row)


def _row(one: Difference, first: str, second: str) -> dict[str, str]:
    low, high = (wording.amount(end, one.metric, "+").removesuffix(" points") for end in one.ci)
    adjusted = one.p_value if one.p_adjusted is None else one.p_adjusted
    return {
        "Condition": wording.condition(one.kind, one.method, one.norm, one.level),
        "Metric": wording.spoken(one.metric),
        "Change": wording.amount(one.change, one.metric, "+"),
        "95% interval": f"{low} to {high}",
        "Test": "McNemar" if one.test == "mcnemar" else str(one.test),
        "Adjusted p": "< 0.001" if adjusted < 0.001 else f"{adjusted:.3f}",
        "Better": {"first": first, "second": second, None: "neither"}[one.better],
    }
