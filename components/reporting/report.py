"""`report.html`: one file that needs nothing else."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from proofmark.components.reporting.charts import charts
from proofmark.components.reporting.result import Result
from proofmark.components.reporting.wording import row


def write_report(result: Result) -> None:
    pages = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = pages.get_template("report.html").render(result=result, charts=charts(result), row=row)
    result.report.write_text(page, encoding="utf-8", errors="backslashreplace")
