"""ONNX models, including the pipelines that scikit-learn exports."""

import re
from collections import Counter
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper
from onnxruntime import InferenceSession

from proofmark.components.data.dataset import Feature
from proofmark.components.errors import InputError, Unsupported, suggest
from proofmark.components.models import onnx_edits
from proofmark.components.models.guards import listed
from proofmark.components.models.onnx_runtime import OnnxRuntime, start_session
from proofmark.components.models.source import SCORES_ONLY, Signature, Source
from proofmark.components.models.stamp import read_stamp

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)


def open_onnx(proto: ModelProto, files: tuple[Path, ...], output_name: str | None) -> Source:
    signature = replace(read_stamp(proto), operators=operators_of(proto))
    signature = replace(signature, classes=signature.classes or _class_labels(proto))
    opset = max((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), default=1)
    inputs = onnx_edits.inputs_of(proto)
    if not inputs:
        raise InputError(f"{files[0]} takes no input.")
    if len(inputs) == 1 and _kind(inputs[0]) != TensorProto.STRING:
        of_images = len(onnx_edits.shape_of(inputs[0])) == 4
        if of_images and _gives_only_embeddings(proto, output_name):
            signature = replace(signature, problem=signature.problem or "similarity")
        if of_images and _gives_a_map(proto):
            proto = onnx_edits.before_argmax(proto)
        if of_images and len(proto.graph.output) > 1 and not output_name:
            return SeveralOutputs(proto, f"ONNX, opset {opset}", files, signature)
        return OnnxSource(_scores_only(proto, output_name), f"ONNX, opset {opset}", files, signature)
    format = f"ONNX with an input for each column, opset {opset}"
    return ColumnsSource(_scores_only(proto, output_name), format, files, signature)


def _gives_only_embeddings(proto: ModelProto, wanted: str | None) -> bool:
    names = [wanted] if wanted else [output.name for output in proto.graph.output]
    return all(re.search("embed|pooler_output|hidden_state", name.lower()) for name in names)


def _gives_a_map(proto: ModelProto) -> bool:
    return len(onnx_edits.shape_of(proto.graph.output[0])) > 2


class OnnxSource(Source):
    def __init__(self, proto: ModelProto, format: str, files: tuple[Path, ...], signature: Signature) -> None:
        (self._input,) = onnx_edits.inputs_of(proto)
        declared = onnx_edits.shape_of(self._input)
        whole_numbers = _kind(self._input) not in _FLOATS
        shape = declared[1:] if declared else None
        super().__init__(format, files, replace(signature, shape=shape, whole_numbers=whole_numbers))
        self._proto = proto
        self._batch = declared[0] if declared else None
        self._runtime: OnnxRuntime | None = None

    def run(self, x: np.ndarray) -> np.ndarray:
        x = _as_input(x, self._input)
        self._runtime = self._runtime or self._start(x)
        return self._runtime(x)

    def outputs(self, x: np.ndarray) -> dict[str, np.ndarray]:
        x = _as_input(x, self._input)
        self._runtime = self._runtime or self._start(x)
        self.together = self._batch
        return self._runtime.outputs(x[: self._batch])

    def onnx(self, example: np.ndarray | None = None) -> ModelProto:
        if example is not None and self._batch:
            return onnx_edits.with_batch(self._proto, self._batch)
        return self._proto

    def _start(self, x: np.ndarray) -> OnnxRuntime:
        """Some files declare an open batch size and bake a fixed one into a Reshape."""
        if self._batch:
            return OnnxRuntime(self._proto)
        runtime = OnnxRuntime(self._proto)
        baked = sorted({int(shape[0]) for shape in onnx_edits.reshape_targets(self._proto).values()})
        baked = [size for size in baked if 0 < size <= 1024]
        if not baked or all(_takes(runtime, x, size) for size in (2, 3)):
            return runtime
        self._batch = next((size for size in baked if _takes(runtime, x, size)), None)
        return OnnxRuntime(onnx_edits.with_batch(self._proto, self._batch))


class SeveralOutputs(OnnxSource):
    """A model of images, which may be a detector. Only one that is not must tell which output holds its scores."""

    @cached_property
    def _scores(self) -> Source:
        return OnnxSource(_scores_only(self._proto, None), self.format, self.files, self.signature)

    def run(self, x: np.ndarray) -> np.ndarray:
        return self._scores.run(x)

    def onnx(self, example: np.ndarray | None = None) -> ModelProto:
        return self._scores.onnx(example)

    def whole_onnx(self, example: np.ndarray) -> ModelProto:
        return super().onnx(example)


class ColumnsSource(Source):
    """Takes rows whose text columns hold category codes, and hands the model the text."""

    def __init__(self, proto: ModelProto, format: str, files: tuple[Path, ...], signature: Signature) -> None:
        self._inputs = onnx_edits.inputs_of(proto)
        if wide := [each.name for each in self._inputs if onnx_edits.shape_of(each)[1:] not in ((), (1,))]:
            raise InputError(
                f"{files[0]} has several inputs, and '{wide[0]}' is not a single column. "
                "Export it with one input, or with one for each column of a table."
            )
        columns = {each.name: _kind(each) == TensorProto.STRING for each in self._inputs}
        words = (word.decode() for node in proto.graph.node for key in node.attribute for word in key.strings)
        signature = replace(signature, shape=(len(columns),), columns=columns, vocabulary=frozenset(words))
        super().__init__(format, files, signature)
        self._proto = proto
        self._features: tuple[Feature, ...] = ()

    @cached_property
    def _session(self) -> InferenceSession:
        return start_session(self._proto)

    def reading(self, features: tuple[Feature, ...]) -> Source:
        bound = copy(self)
        bound._features = features
        return bound

    def run(self, x: np.ndarray) -> np.ndarray:
        feed = {}
        for index, each in enumerate(self._inputs):
            column = x[:, index]
            if self._features and (names := self._features[index].categories):
                column = np.array(names, object)[column.round().clip(0, len(names) - 1).astype(int)]
            feed[each.name] = _as_input(column, each).reshape(-1, *onnx_edits.shape_of(each)[1:])
        return self._session.run(None, feed)[0]

    def onnx(self, example: np.ndarray | None = None) -> ModelProto:
        raise Unsupported(f"A model with an input for each column gives only scores. {SCORES_ONLY}")


def _kind(value: ValueInfoProto) -> int:
    return value.type.tensor_type.elem_type


def _as_input(x: np.ndarray, declared: ValueInfoProto) -> np.ndarray:
    dtype = helper.tensor_dtype_to_np_dtype(_kind(declared))
    if dtype.kind in "iu":
        x = x.astype(float).round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.ascontiguousarray(x, dtype)


def _takes(runtime: OnnxRuntime, x: np.ndarray, size: int) -> bool:
    try:
        return len(runtime.run_once(np.repeat(x[:1], size, axis=0))) == size
    except Exception:  # onnxruntime's errors share no base class
        return False


def _scores_only(proto: ModelProto, wanted: str | None) -> ModelProto:
    """The graph with the one output that holds the scores."""
    maps = {node.output[0]: node.input[0] for node in proto.graph.node if node.op_type == "ZipMap"}
    names = [output.name for output in proto.graph.output]
    if wanted and wanted not in names:
        raise InputError(f"The model has no output '{wanted}'. {suggest(wanted, names)}")
    if len(names) == 1 and not maps:
        return proto
    scores = [each.name for each in proto.graph.output if each.name in maps or _kind(each) in _FLOATS]
    if not wanted and len(scores) != 1:
        raise InputError(f"The model has the outputs {listed(names)}. Name the scores in model.output_name.")
    name = wanted or scores[0]
    return onnx_edits.ending_at(proto, maps.get(name, name))


def _class_labels(proto: ModelProto) -> tuple[str, ...]:
    for node in reversed(proto.graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                return (*(name.decode() for name in attribute.strings), *map(str, attribute.ints))
    recorded = {entry.key: entry.value for entry in proto.metadata_props}.get("names", "")
    # Ultralytics writes a Python dictionary from each class's number to its name.
    return tuple(name for _, name in re.findall(r"""\d+: (['"])(.{0,200}?)\1(?=[,}])""", recorded))


def operators_of(proto: ModelProto) -> tuple[str, ...]:
    return tuple(name for name, _ in Counter(node.op_type for node in proto.graph.node).most_common())
