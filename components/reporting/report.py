"""`report.html`: one file that needs nothing else."""

from proofmark.components.reporting.curves import overlaid, study_chart
from proofmark.components.reporting.page import write_page
from proofmark.components.reporting.result import Result


def write_report(result: Result) -> None:
    charts = overlaid({result.name: [*result.baseline, *result.measurements]})
    write_page(result.report, "report.html", result=result, charts=charts, study_chart=study_chart)
