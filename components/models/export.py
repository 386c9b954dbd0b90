"""The sources whose ONNX form is an export, which is used only once it matches them."""

import logging
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import onnx
import torch
from onnx import ModelProto
from torch import Tensor, nn

from proofmark.components.errors import InputError, Unsupported
from proofmark.components.models.agreement import require_agreement
from proofmark.components.models.guards import blamed
from proofmark.components.models.onnx_source import OnnxSource
from proofmark.components.models.source import Signature, Source

_OPSET = 18


class ExportedSource(Source):
    _exported: tuple[tuple[int, ...], ModelProto] | None = None

    @abstractmethod
    def _export(self, example: Tensor) -> ModelProto: ...

    def onnx(self, example: np.ndarray | None = None) -> ModelProto:
        x = self._made_up() if example is None else example
        if self._exported is None or self._exported[0] != x.shape[1:]:
            with blamed(f"The {self.format} cannot be exported to ONNX", kind=Unsupported), quiet():
                proto = self._export(torch.tensor(x))
            self._compare(proto, x)
            self._exported = x.shape[1:], proto
        return self._exported[1]

    def _made_up(self) -> np.ndarray:
        shape = self.signature.shape
        if shape is None or None in shape:
            raise Unsupported(f"The {self.format} does not record its input's shape. Set model.input_shape.")
        return np.random.default_rng(0).normal(size=(7, *filter(None, shape))).astype(np.float32)

    def _compare(self, proto: ModelProto, x: np.ndarray) -> None:
        with blamed(f"The model fails on an input of shape {x.shape}"):
            expected = torch.tensor(self.run(x)).reshape(len(x), -1)
        try:
            with blamed("it fails"):
                found = torch.tensor(OnnxSource(proto, "export", (), Signature()).run(x)).reshape_as(expected)
        except InputError as error:
            raise Unsupported(f"The ONNX export of the {self.format} does not run: {error}") from error
        require_agreement(found, expected, f"The ONNX export of the {self.format}")


def export_module(module: nn.Module, example: Tensor, branchless: bool = False) -> ModelProto:
    """Tracing is quick, but freezes a branch on the input's values. Where it warns, torch.export decides."""
    buffer = BytesIO()
    try:
        with warnings.catch_warnings(
            action="ignore" if branchless else "error", category=torch.jit.TracerWarning
        ):
            torch.onnx.export(
                module,
                (example,),
                buffer,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=_OPSET,
                input_names=["input"],
                dynamic_axes={"input": {0: "batch"}},
            )
    except Exception:  # the exporter may fail in any way
        batch = {0: torch.export.Dim.AUTO}
        return export_program(torch.export.export(module, (example,), dynamic_shapes=(batch,)))
    return onnx.load_from_string(buffer.getvalue())


def export_program(program: torch.export.ExportedProgram) -> ModelProto:
    exported = torch.onnx.export(program, input_names=["input"], opset_version=_OPSET, verbose=False)
    assert exported is not None
    return exported.model_proto


@contextmanager
def quiet() -> Iterator[None]:
    """Loaders and exporters warn and log about their own internals, which says nothing to our users."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
