"""What an audit found beside its baseline: the record in `result.json`."""

from pydantic import BaseModel

from proofmark.components.comparison.difference import Difference


class AuditRecord(BaseModel):
    baseline: str | None = None
    """The MLflow run of the pinned baseline. None if no audit has passed before."""
    changed: list[str] = []
    """Which of model, data and spec differ from the baseline's."""
    differences: list[Difference] = []
    """From the baseline to this audit."""
    regressions: list[Difference] = []
