"""What an exported model records of its training data, so that later data is read the same way."""

from dataclasses import dataclass

from onnx import ModelProto
from pydantic import TypeAdapter

from proofmark.components.data.dataset import Dataset, Feature
from proofmark.components.models.guards import blamed
from proofmark.components.models.source import Signature

_KEY = "proofmark"


@dataclass(frozen=True)
class _Stamp:
    classes: tuple[str, ...] = ()
    features: tuple[Feature, ...] = ()
    input_range: tuple[float, float] | None = None


_JSON = TypeAdapter(_Stamp)


def stamp(proto: ModelProto, data: Dataset) -> None:
    """Write the classes, the table encoding and the input range into the model's metadata."""
    named = any(feature.categories or feature.fill is not None for feature in data.features)
    record = _Stamp(data.classes, data.features if named else (), data.input_range)
    proto.metadata_props.add(key=_KEY, value=_JSON.dump_json(record).decode())


def read_stamp(proto: ModelProto) -> Signature:
    text = {entry.key: entry.value for entry in proto.metadata_props}.get(_KEY)
    if text is None:
        return Signature()
    with blamed(f"The model's '{_KEY}' metadata is damaged"):
        return Signature(layout="channels_first", **vars(_JSON.validate_json(text)))
