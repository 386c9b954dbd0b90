"""The exported model, which the records are about and counterexamples are replayed in."""

from functools import cached_property
from math import prod
from typing import NoReturn

import numpy as np
import torch
from onnx import ModelProto, helper
from torch import Tensor

from proofmark.components.errors import Unsupported
from proofmark.components.models.model import Model
from proofmark.components.models.onnx_edits import ending_at, inputs_of
from proofmark.components.models.onnx_runtime import OnnxRuntime
from proofmark.components.verification.graph.importer import declared_shape


def plainest(proto: ModelProto) -> ModelProto:
    """Without the closing Reshape where it changes nothing, since some verifiers read none there."""
    *inner, last = proto.graph.node
    if last.op_type != "Reshape" or not any(
        node.op_type == "Gemm" and last.input[0] in node.output for node in inner
    ):
        return proto
    plain = ending_at(proto, last.input[0])
    plain.graph.output[0].type.CopyFrom(proto.graph.output[0].type)
    for tensor in [tensor for tensor in plain.graph.initializer if tensor.name == last.input[1]]:
        plain.graph.initializer.remove(tensor)
    return plain


class Frozen:
    def __init__(self, proto: ModelProto) -> None:
        self.proto, self.shape = proto, declared_shape(proto)
        self.dtype = helper.tensor_dtype_to_np_dtype(inputs_of(proto)[0].type.tensor_type.elem_type).type

    @cached_property
    def _runtime(self) -> OnnxRuntime:
        return OnnxRuntime(self.proto)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """From the values of X_i to those of Y_j."""
        x = x.astype(self.dtype)
        if x.size == prod(self.shape):
            return self._runtime.run_once(x.reshape(self.shape)).ravel()
        return self._runtime(x.reshape(1, *self.shape[1:])).ravel()

    @property
    def model(self) -> Model:
        """For an export that takes samples, with the preprocessing inside."""

        def scores(x: Tensor) -> Tensor:
            return torch.tensor(self._runtime(x.contiguous().numpy(force=True)))

        def module() -> NoReturn:
            raise Unsupported("A dossier's model is run only as the file that it is.")

        return Model(scores, module, lambda: self.proto)

    @property
    def weights(self) -> int:
        graph = self.proto.graph
        constants = (node.attribute[0].t for node in graph.node if node.op_type == "Constant")
        return sum(prod(tensor.dims) for tensor in (*graph.initializer, *constants))
