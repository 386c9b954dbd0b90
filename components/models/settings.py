"""The spec's `model:` section."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from proofmark.components.settings import AnyCase, Number, OneOrMany, Settings, SpecPath

SUFFIXES = {
    "onnx": (".onnx", ".onnx.gz"),
    "nnet": (".nnet", ".nnet.gz"),
    "keras": (".keras", ".h5", ".hdf5"),
    "torch": (".pt", ".pth", ".pt2", ".ts", ".torchscript", ".bin", ".ckpt", ".safetensors"),
}
HUB_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*")
_ANY_SUFFIX = tuple(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
_LAYOUT_ALIASES = {"nchw": "channels_first", "nhwc": "channels_last"}
_SPEC_PATH = TypeAdapter(SpecPath)


def _path_or_name(value: Any, info: ValidationInfo) -> Path | str:
    if not isinstance(value, str | Path):
        raise ValueError("must be a file, a folder or a model's name")
    path = _SPEC_PATH.validate_python(value, context=info.context)
    if isinstance(value, Path):
        return path
    is_name = HUB_NAME.fullmatch(value) and not value.lower().endswith(_ANY_SUFFIX) and not path.exists()
    return value if is_name or value.startswith("models:/") else path


def _anchor_architecture(reference: str, info: ValidationInfo) -> str:
    file, _, name = reference.rpartition(":")
    if file.endswith(".py"):
        return f"{_SPEC_PATH.validate_python(file, context=info.context)}:{name}"
    return reference


def _layout(value: Any) -> Any:
    return _LAYOUT_ALIASES.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _name(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"'{min(repeated)}' is listed twice")
    return names


Layout = Literal["channels_first", "channels_last"]
AnyLayout = Annotated[
    Layout,
    BeforeValidator(_layout, json_schema_input_type=Literal[Layout, "nchw", "nhwc"]),
]
Name = Annotated[str, BeforeValidator(_name, json_schema_input_type=str | int)]
Names = Annotated[tuple[Name, ...], OneOrMany, AfterValidator(_distinct)]
OutputKind = Literal["logits", "probabilities", "log_probabilities"]
BoxFormat = Literal["xyxy", "cxcywh", "xywh", "yxyx"]
Units = Literal["pixels", "shares"]
BoxScores = Literal["classes", "objectness", "labelled"]
Background = Literal["none", "first", "last"]


class Normalize(Settings):
    """(x - mean) / std, with one value, or one for each channel or feature in the model's order."""

    mean: Annotated[tuple[Number, ...], Field(min_length=1), OneOrMany] = (0.0,)
    std: Annotated[tuple[Annotated[Number, Field(gt=0)], ...], Field(min_length=1), OneOrMany] = (1.0,)


class ModelSettings(Settings):
    path: Annotated[Path | str, PlainValidator(_path_or_name, json_schema_input_type=str)] | None = None
    """A file, a folder, `models:/name@alias`, or a name such as `timm/resnet18.a1_in1k`."""
    input_range: tuple[Number, Number] | None = None
    """The valid input values, and so the unit of every budget. [0, 1] for images unless given."""
    normalize: Normalize | None = None
    """Only if the model does not do it itself."""
    layout: AnyLayout | None = None
    """Where the model takes its channels. Needed only when the shapes do not tell."""
    channel_order: Annotated[Literal["rgb", "bgr"], AnyCase] = "rgb"
    """The order of colours that the model takes. Data is always RGB."""
    output: Annotated[OutputKind, AnyCase] | None = None
    """What a classifier gives. Found from its answers unless given."""
    output_name: str | None = None
    """Which output holds the scores, if there are several."""
    classes: Names = ()
    """The label that each output stands for, in order."""
    box_format: Annotated[BoxFormat, AnyCase] | None = None
    """How a detector gives a box: by its corners, its centre and size, or its top left and size."""
    box_units: Annotated[Units, AnyCase] | None = None
    box_scores: Annotated[BoxScores, AnyCase] | None = None
    """What goes with a box: a score for each class, objectness before those, or one score and its class."""
    background: Annotated[Background, AnyCase] | None = None
    """Which of a detector's class scores stands for no object. These four are found unless given."""
    score_threshold: Annotated[Number, Field(gt=0, le=1)] = 0.5
    """The score from which a detector's box counts as reported."""
    nms_iou: Annotated[Number, Field(gt=0, le=1)] | None = None
    """The IoU above which a box gives way to a surer one of its class. 1 keeps all."""
    distance: Annotated[Literal["cosine", "euclidean"], AnyCase] = "cosine"
    """How embeddings are compared."""
    architecture: Annotated[str, AfterValidator(_anchor_architecture)] | None = None
    """For a file of weights: `file.py:name`, `module:name`, `torchvision/<name>` or `timm/<name>`."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for `architecture`."""
    input_shape: tuple[PositiveInt, ...] | None = None
    """One sample's shape as the model takes it, for a format that does not record it."""
    nnet_units: Annotated[Literal["physical", "normalised"], AnyCase] | None = None
    """Whether an NNet file's scaling is still to be applied. Found from the inputs unless given."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.input_range and self.input_range[0] >= self.input_range[1]:
            raise ValueError("input_range must be [lowest, highest]")
        if self.arguments and not self.architecture:
            raise ValueError("arguments need an architecture")
        return self
