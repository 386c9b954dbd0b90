"""How one figure differs between two models or runs."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Test = Literal["mcnemar", "paired bootstrap", "unpaired"]


class Difference(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings", use_attribute_docstrings=True)

    kind: str
    method: str
    norm: str | None
    level: float | None
    metric: str
    first: float
    second: float
    change: float
    """The second less the first."""
    ci: tuple[float, float]
    """The 95% interval of the change."""
    p_value: float
    p_adjusted: float | None = None
    """By Holm's method, for the number of figures that were compared together."""
    test: Test | None = None
    n: int
    paired: bool
    """Whether both figures are of the same samples."""
    better: Literal["first", "second"] | None
    """None unless the difference is more than noise."""


class Refusal(BaseModel):
    """Figures that must not be compared."""

    reason: str
    figures: list[str]
