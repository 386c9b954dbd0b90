"""The models that a run measured: one, or those before and after `improve`."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.reporting.result import Result


@dataclass(frozen=True)
class Measured:
    """One model of a run."""

    name: str
    folder: str
    measurements: list[Measurement]
    model_file: str | None
    """From the run folder, if the run trained it."""

    def file(self, name: str | None) -> str | None:
        return name and str(PurePosixPath(self.folder, name))


def models_of(result: Result) -> list[Measured]:
    found = [Measured("", ".", [*result.baseline, *result.measurements], result.model_file)]
    others = [result.improvement.before, *result.improvement.after] if result.improvement else []
    return found + [
        Measured(
            f"{one.name}: ",
            one.folder,
            one.figures,
            f"{one.folder}/{result.model_file}" if one.training else None,
        )
        for one in others
        if one and one.folder != "."
    ]
