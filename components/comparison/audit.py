"""What an audit found beside its baseline: the record in `result.json`."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from proofmark.components.comparison.difference import Difference, Refusal


class AuditRecord(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    baseline: str | None = None
    """The MLflow run of the pinned baseline. None if no audit has passed before."""
    baseline_started: datetime | None = None
    changed: list[str] = []
    """Which of model, data and spec differ from the baseline's."""
    changes: list[str] = []
    """The same in sentences, with any change of library versions."""
    differences: list[Difference] = []
    """From the baseline to this audit."""
    regressions: list[Difference] = []
    not_compared: list[Refusal] = []
    """Figures of the baseline that this audit lacks, or measured on another footing."""
    pinned: bool = False
    """Whether this audit became the baseline."""

    @property
    def summary(self) -> list[str]:
        """For people: the baseline and what changed since."""
        pinned = ["This audit is now the baseline."] if self.pinned else []
        if self.baseline is None:
            return pinned or ["There is no baseline yet: the first audit that passes becomes it."]
        when = f" of {self.baseline_started:%Y-%m-%d %H:%M} UTC" if self.baseline_started else ""
        same = [] if self.changed else ["The model, the data and the spec are unchanged."]
        return [
            f"Compared with the baseline{when}, MLflow run {self.baseline}.",
            *same,
            *self.changes,
            *pinned,
        ]
