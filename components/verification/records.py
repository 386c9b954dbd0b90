"""The result record of one property, with the fields of an ISO/IEC 24029-2 dossier."""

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


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class RegionRecord(Record):
    centre_sample: list[float] | None
    """The middle of the input box. None if the file has several boxes."""
    norm: str = "linf"
    half_width: float | list[float] | None
    """One number if it is the same for every input."""
    property_file: str
    property_hash: str


class ModelRecord(Record):
    version_hash: str | None = None
    exported_file_hash: str | None = None
    preprocessing: str | dict[str, Any] | None = None


class VerifierRecord(Record):
    name: str
    """With the version and the method that was asked for."""
    method: Literal["complete", "incomplete"]
    time_limit_s: float
    run_time_s: float
    answer: Literal["unsat", "sat", "timeout", "unknown"]
    """The verifier's own word."""
    answer_mapping: dict[str, Result] = RESULTS
    assumes: str = (
        "The network's weights as stored, in real arithmetic. Bounds are float64 with an allowance for their "
        "rounding, and clear the threshold by a cushion for the model's own float32 rounding, "
        "which is measured on a few points and is not a bound."
    )


class Counterexample(Record):
    input: list[float] | None = None
    """Flat, in the order of the file's X_i."""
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
    counterexample: Counterexample = Counterexample()
    declared_level_comparison: Literal["meets", "does not meet", "not comparable"] = "not comparable"
    run_log: list[str]
    recorded_by: str
