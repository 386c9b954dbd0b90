"""The building blocks of every section of the spec."""

import os
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationInfo,
    model_validator,
)

from proofmark.components.errors import suggest


class Settings(BaseModel):
    """Frozen settings that refuse an unknown key with a suggestion."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_slips(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(values, str) and "path" in cls.model_fields:
            raise ValueError(f"expected keys and values, as in {{path: {values}}}")
        given = values if isinstance(values, dict) else {}
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        settings = validate(values)
        for key, value in given.items():
            if isinstance(value, bool) and type(getattr(settings, key)) is int:  # Such as `steps: true`.
                raise ValueError(f"{key} takes a number, not {str(value).lower()}")
        return settings


def _parse_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{value} is not a number")
    if isinstance(value, str):
        top, slash, bottom = value.partition("/")
        try:
            value = float(top) / (_in_float32(float(bottom)) if slash else 1)
        except (ValueError, ZeroDivisionError):
            raise ValueError(f"'{value}' is not a number such as 0.03 or 8/255") from None
    return _in_float32(value) if isinstance(value, int | float) else value


def _in_float32(number: float) -> float:
    if abs(number) > 3.41e38:
        raise ValueError("this number is beyond float32, in which models compute")
    return number


def format_level(level: float) -> str:
    """A budget or level as people write it: 0.00784… is '2/255'."""
    steps = round(level * 255)
    if abs(level * 255 - steps) < 1e-9 and Fraction(steps, 255).denominator > 5:
        return f"{steps}/255"
    return f"{level:.6g}"


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _ascending(levels: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(sorted(set(levels)))


def from_spec_folder(path: Path, info: ValidationInfo) -> Path:
    if len(str(path)) > 2000 or any(len(os.fsencode(part)) > 255 for part in path.parts):
        raise ValueError("this is too long for a file's name")
    # Unlike pathlib's, these two leave an unknown `~name` or a loop of links to be refused as a missing file.
    path = Path((info.context or {}).get("folder", "."), os.path.expanduser(path))  # noqa: PTH111
    return Path(os.path.realpath(path))


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


OneOrMany = BeforeValidator(_as_list, json_schema_input_type=Any)
AnyCase = BeforeValidator(_lower_case)

Number = Annotated[float, BeforeValidator(_parse_number, json_schema_input_type=float | str)]
Level = Annotated[Number, Field(ge=0)]
Levels = Annotated[tuple[Level, ...], Field(min_length=1), OneOrMany, AfterValidator(_ascending)]
# A relative path starts at the spec file, whose folder arrives as the validation context.
SpecPath = Annotated[Path, AfterValidator(from_spec_folder)]
Norm = Annotated[Literal["linf", "l2", "l1"], AnyCase]
AnyNorm = Annotated[Literal["linf", "l2", "l1", "patch", "edits"], AnyCase]
"""What a budget may measure: a norm, a patch's share of the image, or edits to a sentence."""

DataKind = Literal["image", "table", "series", "text"]
ProblemKind = Literal["classification", "regression", "segmentation", "detection", "counting", "similarity"]

NUMERIC_DATA: tuple[DataKind, ...] = ("image", "table", "series")
ANY_DATA: tuple[DataKind, ...] = get_args(DataKind)
PLAIN_PROBLEMS: tuple[ProblemKind, ...] = ("classification", "regression")
"""Those whose outputs are a class's logit or a value each."""
ANY_PROBLEM: tuple[ProblemKind, ...] = get_args(ProblemKind)
