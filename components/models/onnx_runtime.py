"""An ONNX file, run as it is in onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import external_data_helper as external_data

from proofmark.components.cores import cores
from proofmark.components.models.guards import MODEL_BYTES, MODEL_NODES, blamed, read_model_file, refuse_past


def read_onnx(path: Path) -> onnx.ModelProto:
    """Read a plain or gzipped ONNX file, with its external weights."""
    return read_onnx_files(path)[0]


def read_onnx_files(path: Path) -> tuple[onnx.ModelProto, tuple[Path, ...]]:
    """The model, and every file that it was read from."""
    with blamed(f"{path} is not a readable ONNX model"):
        proto = onnx.load_from_string(read_model_file(path))
        if not proto.graph.output:
            raise ValueError("it holds no graph")
        refuse_past(len(proto.graph.node), MODEL_NODES, f"nodes in {path}")
        external = filter(external_data.uses_external_data, external_data._get_all_tensors(proto))
        weights = sorted({path.parent / external_data.ExternalDataInfo(each).location for each in external})
        refuse_past(sum(file.stat().st_size for file in weights), MODEL_BYTES, f"bytes of weights for {path}")
        onnx.load_external_data_for_model(proto, str(path.parent))
    return proto, (path, *weights)


def start_session(proto: onnx.ModelProto, simplified: Path | None = None) -> onnxruntime.InferenceSession:
    """Load a graph. `simplified` receives it with constants and batch norm folded, in standard operators."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Left to choose, onnxruntime would also take the cores that this process was told to keep off.
    options.intra_op_num_threads = cores()
    # Spinning threads would take the cores that torch needs between our calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if simplified:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(simplified)
    with blamed("onnxruntime cannot load the model"):
        return onnxruntime.InferenceSession(
            proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )


class OnnxRuntime:
    """Runs a one-input graph on any number of samples, also when its batch size is fixed."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._session = start_session(proto)
        self._input = self._session.get_inputs()[0]
        self.declared_shape = tuple(size if isinstance(size, int) else None for size in self._input.shape)

    def run_once(self, x: np.ndarray) -> np.ndarray:
        """The first output for an input of exactly the declared shape."""
        return self._session.run(None, {self._input.name: x})[0]

    def outputs(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Every output that is an array, for at most a fixed batch."""
        size = self.declared_shape[0] or len(x)
        padded = np.concatenate([x, np.repeat(x[-1:], size - len(x), axis=0)])
        named = zip(
            self._session.get_outputs(), self._session.run(None, {self._input.name: padded}), strict=True
        )
        return {
            output.name: values[: len(x)] if size > len(x) else values
            for output, values in named
            if isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
        }

    def __call__(self, x: np.ndarray) -> np.ndarray:
        size = self.declared_shape[0]
        if size is None:
            return self.run_once(x)
        padded = np.concatenate([x, np.repeat(x[-1:], -len(x) % size, axis=0)])
        parts = [self.run_once(part).reshape(size, -1) for part in np.split(padded, len(padded) // size)]
        return np.concatenate(parts)[: len(x)]
