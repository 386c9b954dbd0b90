"""From an ONNX model to the verifier's network."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import inliner, numpy_helper

from proofmark.components.errors import Unsupported
from proofmark.components.models.onnx_edits import inputs_of
from proofmark.components.verification.graph.builder import Builder, Symbol
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.graph.rules import RULES
from proofmark.components.verification.graph.step import Refusal, Step

_STANDARD = ("", "ai.onnx")
_MISFITS = (ValueError, LookupError, TypeError, AttributeError, AssertionError, RuntimeError)
"""What numpy and onnx raise for a node whose inputs do not fit it."""
_FLOATS: dict[int, type] = {onnx.TensorProto.FLOAT: np.float32, onnx.TensorProto.DOUBLE: np.float64}


@dataclass(frozen=True)
class Imported:
    network: Network
    logits: Network | None
    """The network without its final softmax, if it has one. Its outputs are in the same order."""
    shape: tuple[int, ...]
    """The input shape that was imported, batch axis included."""
    dtype: type


def declared_shape(proto: onnx.ModelProto) -> tuple[int, ...]:
    """The input's shape, with a free batch size as 1."""
    sizes = [axis.dim_value for axis in _input(proto).type.tensor_type.shape.dim]
    return tuple(max(size, 1) for size in sizes)


def import_onnx(
    proto: onnx.ModelProto,
    shape: tuple[int, ...] | None = None,
    device: str = "cpu",
    builder: type[Builder] = Builder,
) -> Imported:
    """The first output as a function of the input. `shape` may have batch size 1 where the file fixes another."""
    if proto.functions:
        proto = inliner.inline_local_functions(proto)
    entry, declared = _input(proto), declared_shape(proto)
    shape = declared if shape is None else shape
    opset = max((entry.version for entry in proto.opset_import if entry.domain in _STANDARD), default=1)
    batch = declared[0] if declared and shape[0] == 1 else 1
    walk = _Walk(builder(prod(shape)), opset, batch)
    with np.errstate(all="ignore"):  # A weight that is not finite is refused below.
        output = walk.run(proto.graph, {entry.name: Symbol.of(walk.build.input, shape)})[0]
    if not isinstance(output, Symbol):
        raise Unsupported("The model's output does not depend on its input.")
    network = walk.build.network(output)
    if not all(layer.bias.isfinite().all() for layer in network.layers):  # Every weight has met a bias.
        raise Unsupported("The model holds a weight that is NaN or infinite, or divides by zero.")
    logits = walk.build.logits.get(output.base) if output.in_order else None
    return Imported(
        network.to(device),
        None if logits is None else walk.build.network(logits).to(device),
        shape,
        _FLOATS[entry.type.tensor_type.elem_type],
    )


def _input(proto: onnx.ModelProto) -> onnx.ValueInfoProto:
    inputs = inputs_of(proto)
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in _FLOATS or not proto.graph.output:
        raise Unsupported("The verifier takes models with one float32 or float64 input.")
    return inputs[0]


@dataclass(frozen=True)
class _Walk:
    build: Builder
    opset: int
    batch: int
    """The batch size that the file has baked in, where we import a single sample."""

    def run(self, graph: onnx.GraphProto, outer: dict[str, Any]) -> list[Any]:
        values = outer | {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for position, node in enumerate(graph.node):
            try:
                results = self._results(node, values)
            except (Refusal, *_MISFITS) as error:
                reason = error if isinstance(error, Refusal) else f"it does not fit its inputs ({error!r})"
                raise Unsupported(
                    f"The verifier cannot take node '{node.name or position}' "
                    f"(operator {node.op_type}, opset {self.opset}): {reason}."
                ) from error
            values.update(zip(node.output, results, strict=False))
        return [values.get(output.name) for output in graph.output]

    def _results(self, node: onnx.NodeProto, values: dict[str, Any]) -> list[Any]:
        step = Step(node, self.opset, [values[name] if name else None for name in node.input], self.build)
        constant = not any(isinstance(value, Symbol) for value in step.inputs)
        if node.domain not in _STANDARD:
            raise Refusal(f"it is from the operator set '{node.domain}'")
        if node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial"):
            raise Refusal("it makes the model random")
        if constant and node.op_type == "If":
            return self.run(step.option("then_branch" if step.inputs[0].item() else "else_branch"), values)
        if node.op_type == "Constant" and "value" in step.attributes:
            return [numpy_helper.to_array(step.option("value"))]
        if constant and (node.op_type != "Dropout" or not step.option("training_mode", False, 2)):
            return step.evaluate(step.inputs)
        if node.op_type not in RULES:
            raise Refusal("there is no rule for this operator")
        if node.op_type == "Reshape" and self.batch > 1 and step.inputs[1][0] == self.batch:
            step.inputs[1] = np.append(1, step.inputs[1][1:])
        results = RULES[node.op_type](step)
        return results if isinstance(results, list) else [results]
