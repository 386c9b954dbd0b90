"""An ONNX file, run as it is in onnxruntime."""

import gzip
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from proofmark.components.errors import InputError


def read_onnx(path: Path) -> onnx.ModelProto:
    """Read a plain or gzipped ONNX file, with its external weights."""
    try:
        if path.suffix.lower() == ".gz":
            return onnx.load_from_string(gzip.decompress(path.read_bytes()))
        return onnx.load(path, format="protobuf")
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} does not exist.") from error
    except Exception as error:  # protobuf, gzip and onnx share no base class
        raise InputError(f"{path} is not a readable ONNX model: {error}") from error


class OnnxRuntime:
    """Runs a one-input graph on any number of samples, also when its batch size is fixed."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Spinning threads would take the cores that torch needs between our calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no base class
            raise InputError(f"onnxruntime cannot load the model: {error}") from error
        self._input = self._session.get_inputs()[0]
        self.declared_shape = tuple(size if isinstance(size, int) else None for size in self._input.shape)

    def run_once(self, x: np.ndarray) -> np.ndarray:
        """The first output for an input of exactly the declared shape."""
        return self._session.run(None, {self._input.name: x})[0]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        size = self.declared_shape[0]
        if size is None:
            return self.run_once(x)
        padded = np.concatenate([x, np.repeat(x[-1:], -len(x) % size, axis=0)])
        parts = [self.run_once(part).reshape(size, -1) for part in np.split(padded, len(padded) // size)]
        return np.concatenate(parts)[: len(x)]
