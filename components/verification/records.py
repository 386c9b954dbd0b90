"""The result record of one property, with the fields of an ISO/IEC 24029-2 dossier."""

from functools import cache
from importlib.metadata import version
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Result = Literal["proven", "falsified", "undetermined"]
RESULTS: dict[str, Result] = {
    "unsat": "proven",
    "sat": "falsified",
    "timeout": "undetermined",
    "unknown": "undetermined",
}
"""How the verifier's words become results. A VNN-LIB file states the violation."""
Answer = Literal["unsat", "sat", "timeout", "unknown"]
Comparison = Literal["meets", "does not meet", "not comparable"]


@cache
def product() -> str:
    return f"proofmark {version('proofmark')}"


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, defer_build=True, use_attribute_docstrings=True, ser_json_inf_nan="strings"
    )


class RegionRecord(Record):
    centre_sample: list[float] | None
    """The middle of the input box, or the sample. None if the region is not one whole box, and for a large sample."""
    sample: int | None = None
    """For a certificate: the sample's position in the data, and its `index` in `dossier/centres/`."""
    norm: str = "linf"
    half_width: float | list[float] | None
    """One number if it is the same for every input."""
    output_condition: str | None = None
    """What must hold on the whole region."""
    property_file: str | None
    """From the run folder. If there is none, `note` says why."""
    property_hash: str | None
    source_file: str | None = None
    """Where the user's own property file was."""
    region_hash: str | None = None
    """For a certificate: of the sample, its target, the norm, the budget and the constraints."""
    note: str | None = None


class ModelRecord(Record):
    version_hash: str | None = None
    """Of each file that the model was read from. For a model from Python, of its export."""
    exported_file: str | None = None
    exported_file_hash: str | None = None
    preprocessing: str | dict[str, Any] | None = None


class VerifierRecord(Record):
    name: str
    """With the version and the method that was asked for."""
    method: Literal["complete", "incomplete", "probabilistic"]
    time_limit_s: float
    run_time_s: float | None
    answer: Answer
    """The verifier's own word."""
    answer_mapping: dict[str, Result] = RESULTS
    assumes: str = (
        "The network's weights as stored, in real arithmetic. Bounds are float64 with an allowance for their "
        "rounding, and clear the threshold by a cushion for the model's own float32 rounding, "
        "which is measured on a few points and is not a bound."
    )


class Counterexample(Record):
    input: list[float] | None = None
    """Flat, in the order of the file's X_i. A large sample's is only in `file`."""
    file: str | None = None
    """For a certificate: an `.npz` in which `x` holds it, in the row whose `index` is the sample."""
    replayed_output: list[float] | None = None
    violation_confirmed: bool | None = None
    rounded_inputs: list[int] = []
    """Inputs whose interval holds no value of the model's type, and which took the nearest one."""


class PropertyRecord(Record):
    property_id: str
    goal: str | None
    region: RegionRecord
    model: ModelRecord = ModelRecord()
    verifier: VerifierRecord
    result: Result
    error: str | None = None
    """Why the verifier's answer was set aside, which leaves the result undetermined."""
    counterexample: Counterexample = Counterexample()
    declared_level_comparison: Comparison = "not comparable"
    comparison_reason: str | None = None
    run_log: list[str]
    recorded_by: str

    def logging(self, line: str) -> "PropertyRecord":
        return self.model_copy(update={"run_log": [*self.run_log, line]})

    def set_aside(self, error: str) -> "PropertyRecord":
        unconfirmed = {"violation_confirmed": False} if self.result == "falsified" else {}
        example = self.counterexample.model_copy(update=unconfirmed)
        changes = {"result": "undetermined", "error": error, "counterexample": example}
        return self.logging(f"error: {error}").model_copy(update=changes)
