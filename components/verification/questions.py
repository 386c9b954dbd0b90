"""What a spec can ask the verifier."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from proofmark.components.settings import Levels, Norm, Number, Settings, SpecPath
from proofmark.components.verification.verifier import Verifier

Positive = Annotated[Number, Field(gt=0)]


class Question(Settings):
    method: str = "auto"

    @field_validator("method")
    @classmethod
    def _is_known(cls, name: str) -> str:
        Verifier.named(name)
        return name

    @property
    def verifier(self) -> Verifier:
        return Verifier.named(self.method).model_validate({})


class Certificate(Question):
    """Prove that each sample's answer holds around it."""

    norm: Norm = "linf"
    eps: Levels
    timeout: Positive = 10.0
    """Seconds for each sample and budget."""
    radius: bool = False
    """Also bracket each sample's smallest breaking change, up to the largest budget."""
    radius_steps: int = Field(8, ge=1, le=40)
    """How often that bracket is halved. The steps of one sample share one more `timeout`."""
    dominance: bool = False
    """Also save the range of every output over each region."""
    relevance: bool = False
    """Also save how much each input moves the output over each region."""
    precision: Positive | None = None
    """Let a complete method tighten output ranges until each end is within this of a value that is reached."""

    @model_validator(mode="after")
    def _norm_suits_method(self) -> Self:
        if self.norm not in self.verifier.norms:
            raise ValueError(f"method '{self.method}' does not take the norm {self.norm}. Use 'auto'.")
        return self


class Property(Question):
    """Decide a VNN-LIB file, which describes the outcome that must not happen."""

    vnnlib: SpecPath
    timeout: Positive = 60.0
    """Seconds."""
    id: str | None = None
    goal: str | None = None
    """What the property is meant to show, in words."""

    @property
    def property_id(self) -> str:
        return self.id or Path(self.vnnlib.name.removesuffix(".gz")).stem
