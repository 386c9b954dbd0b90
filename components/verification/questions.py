"""What a spec can ask the verifier."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from proofmark.components.settings import Levels, Norm, Number, Settings, SpecPath
from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.condition import Condition
    from proofmark.components.subject import Subject
    from proofmark.components.threat import Domain

Positive = Annotated[Number, Field(gt=0)]


class Question(Settings):
    method: str = "auto"

    @field_validator("method")
    @classmethod
    def _is_known(cls, name: str) -> str:
        Verifier.named(name)
        return name.lower()

    @property
    def verifier(self) -> Verifier:
        return Verifier.named(self.method).model_validate({})


class Certificate(Question):
    """Prove that each sample's answer holds around it."""

    norm: Norm = "linf"
    """For `smoothing` and `lipschitz` the default is `l2`."""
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
    sigma: Positive | None = None
    """For `smoothing`: the deviation of the noise, in the units of `input_range`."""
    draws: Annotated[int, Field(ge=1, le=10**8)] | None = None
    """For `smoothing`: the most noisy copies of a sample to count. The default is 100,000."""
    alpha: Annotated[Number, Field(gt=0, lt=0.5)] | None = None
    """For `smoothing`: the chance of being wrong about a sample. The default is 0.001."""

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_method(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        verifier = Verifier.registered().get(str(values.get("method")).lower(), Verifier)
        return values | {key: value for key, value in verifier.defaults.items() if values.get(key) is None}

    @field_validator("eps")
    @classmethod
    def _from_zero_if_smoothed(cls, eps: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        """The smoothed model is another than the user's, so its clean figure belongs in the result."""
        smoothed = Verifier.named(info.data.get("method", "auto")).probabilistic
        return (0.0, *eps) if smoothed and eps[0] > 0 else eps

    @model_validator(mode="after")
    def _suits_method(self) -> Self:
        verifier = self.verifier
        if self.norm not in verifier.norms:
            raise ValueError(f"method '{self.method}' does not take the norm {self.norm}. Use 'auto'.")
        for key in verifier.refuses:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"method '{self.method}' does not take '{key}'. Remove it.")
        if verifier.probabilistic and self.sigma is None:
            raise ValueError(
                "smoothing needs sigma: the deviation of the noise that the model was trained with"
            )
        return self

    def certify(self, subject: Subject, domain: Domain, seed: int = 0) -> list[Condition]:
        """One condition for each budget, ascending."""
        return self.verifier.certify(self, subject, domain, seed)


class Property(Question):
    """Decide a VNN-LIB file, which describes the outcome that must not happen."""

    vnnlib: SpecPath
    timeout: Positive = 60.0
    """Seconds."""
    id: str | None = None
    goal: str | None = None
    """What the property is meant to show, in words."""

    @model_validator(mode="after")
    def _suits_method(self) -> Self:
        if not self.verifier.decides_properties:
            raise ValueError(f"method '{self.method}' is for certificates, not properties. Use 'auto'.")
        return self

    @property
    def property_id(self) -> str:
        return self.id or Path(self.vnnlib.name.removesuffix(".gz")).stem
