"""`report.html`: one file that needs nothing else."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from proofmark.components.reporting.charts import charts, study_chart
from proofmark.components.reporting.result import Result
from proofmark.components.reporting.wording import cell, detailed_rows


def write_report(result: Result) -> None:
    pages = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.globals |= {"cell": cell, "detailed_rows": detailed_rows, "study_chart": study_chart}
    page = pages.get_template("report.html").render(result=result, charts=charts(result))
    result.report.write_text(page, encoding="utf-8", errors="backslashreplace")
