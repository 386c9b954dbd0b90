"""Small edits of ONNX graphs. None changes the graph that it is given."""

from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from proofmark.components.models.onnx_runtime import start_session

Step = tuple[str, np.ndarray | None, dict[str, Any]]
"""An operator, its constant second input if it has one, and its attributes."""

_SAME_VALUES = {"Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_ACTIVATIONS = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Sigmoid": "sigmoid"}


def inputs_of(proto: ModelProto) -> list[ValueInfoProto]:
    """The real inputs. Old files also list their weights."""
    weights = {tensor.name for tensor in proto.graph.initializer}
    return [value for value in proto.graph.input if value.name not in weights]


def shape_of(value: ValueInfoProto) -> tuple[int | None, ...]:
    return tuple(size.dim_value if size.dim_value > 0 else None for size in value.type.tensor_type.shape.dim)


def batch_size(proto: ModelProto) -> int | None:
    return next(iter(shape_of(inputs_of(proto)[0])), None)


def _maker(proto: ModelProto, name: str) -> NodeProto:
    """The node that computes a value, past any that only reshape or cast it."""
    makers = {name: node for node in proto.graph.node for name in node.output}
    while name in makers and makers[name].op_type in _SAME_VALUES:
        name = makers.pop(name).input[0]  # A damaged graph may hold a loop.
    return makers.get(name, NodeProto())


def before_argmax(proto: ModelProto) -> ModelProto:
    """A graph whose one output names classes, cut back to the scores that it chooses them by."""
    last = _maker(proto, proto.graph.output[0].name)
    ties_to_last = any(each.name == "select_last_index" and each.i for each in last.attribute)
    plain = len(proto.graph.output) == 1 and last.op_type == "ArgMax" and not ties_to_last
    return ending_at(proto, last.input[0]) if plain else proto


def ending_at(proto: ModelProto, name: str) -> ModelProto:
    """The part of the graph that computes one value."""
    proto = deepcopy(proto)
    graph, needed = proto.graph, {name}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[index]
        else:
            needed |= _reads(node)
    del graph.output[:], graph.value_info[:]
    graph.output.add(name=name)
    return proto


def _reads(node: NodeProto) -> set[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*map(_reads, inner))


def final_activation(proto: ModelProto) -> tuple[str | None, str]:
    """The softmax, log-softmax or sigmoid that ends the graph, if any, and the value before it."""
    output, maker = proto.graph.output[0].name, partial(_maker, proto)
    last = maker(output)
    if last.op_type == "Log" and (before := maker(last.input[0])).op_type == "Softmax":
        return "log_softmax", before.input[0]
    if last.op_type == "Concat" and len(last.input) == 2:  # scikit-learn gives (1 - p, p).
        rest, score = map(maker, last.input)
        if (rest.op_type, score.op_type) == ("Sub", "Sigmoid") and maker(rest.input[1]) == score:
            return "sigmoid_pair", score.input[0]
    return (_ACTIVATIONS[last.op_type], last.input[0]) if last.op_type in _ACTIVATIONS else (None, output)


def reshape_targets(proto: ModelProto) -> dict[str, np.ndarray]:
    """The constant shapes that Reshape nodes ask for, by name."""
    wanted = {name for node in proto.graph.node if node.op_type == "Reshape" for name in node.input[1:]}
    tensors = {tensor.name: tensor for tensor in proto.graph.initializer}
    tensors |= {
        node.output[0]: node.attribute[0].t for node in proto.graph.node if node.op_type == "Constant"
    }
    return {
        name: numpy_helper.to_array(tensors[name]) for name in wanted & set(tensors) if tensors[name].dims
    }


def with_batch(proto: ModelProto, size: int | None) -> ModelProto:
    """The graph with this batch size declared, or an open one."""
    proto = deepcopy(proto)
    for axis in inputs_of(proto)[0].type.tensor_type.shape.dim[:1]:
        axis.CopyFrom(type(axis)(dim_value=size) if size else type(axis)(dim_param="batch"))
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        output.ClearField("type")
    return proto


def any_batch(proto: ModelProto, baked: int) -> ModelProto:
    """The graph with its batch size freed in the input and the Reshapes. Check the result before use."""
    proto = with_batch(proto, None)
    targets, varying = reshape_targets(proto), {inputs_of(proto)[0].name}
    for index, node in enumerate(proto.graph.node):
        if varying.isdisjoint(node.input):
            continue
        varying.update(node.output)
        target = targets.get(node.input[-1]) if node.op_type == "Reshape" else None
        if target is not None and target[0] == baked:
            freed = np.array([0 if -1 in target else -1, *target[1:]], np.int64)
            node.input[1] = _add_constant(proto, f"proofmark_shape_{index}", freed)
            del node.attribute[:]  # `allowzero` would make the 0 literal.
    return proto


def without_scalers(proto: ModelProto) -> ModelProto:
    """The graph with scikit-learn's Scaler spelt in standard operators."""
    if any(node.op_type == "Scaler" for node in proto.graph.node):
        proto = deepcopy(proto)
    for index, node in reversed(list(enumerate(proto.graph.node))):
        if node.op_type == "Scaler":
            values = {each.name: np.array(each.floats, np.float32) for each in node.attribute}
            steps: list[Step] = [("Sub", values["offset"], {}), ("Mul", values["scale"], {})]
            shift, scale = _chain(proto, steps, node.input[0], node.output[0], f"proofmark_scaler_{index}")
            node.CopyFrom(scale)
            proto.graph.node.insert(index, shift)
    return proto


def simplified(proto: ModelProto) -> ModelProto:
    with TemporaryDirectory() as folder:
        start_session(proto, simplified=Path(folder, "model.onnx"))
        return onnx.load(Path(folder, "model.onnx"))


def wrapped(
    proto: ModelProto, shape: tuple[int, ...], before: list[Step], after: list[Step], outputs: int
) -> ModelProto:
    """The graph between two chains of steps, from float32 samples of `shape` to float32 rows."""
    proto = deepcopy(proto)
    graph, inner = proto.graph, inputs_of(proto)[0]
    batch = next(iter(shape_of(inner)), None) or "batch"
    if (kind := inner.type.tensor_type.elem_type) != TensorProto.FLOAT:
        before = [*before, ("Cast", None, {"to": kind})]
        after = [("Cast", None, {"to": TensorProto.FLOAT}), *after]
    prefix = f"proofmark_{len(graph.node)}"
    first = f"{prefix}_input" if before else inner.name
    opening = _chain(proto, before, first, inner.name, f"{prefix}_before")
    closing = _chain(proto, after, graph.output[0].name, f"{prefix}_output", f"{prefix}_after")
    nodes = deepcopy([*opening, *graph.node, *closing])
    del graph.node[:], graph.input[:], graph.output[:], graph.value_info[:]
    graph.node.extend(nodes)
    graph.input.append(helper.make_tensor_value_info(first, TensorProto.FLOAT, [batch, *shape]))
    graph.output.append(
        helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [batch, outputs])
    )
    return proto


def graph_of(steps: list[Step], inputs: int, outputs: int) -> ModelProto:
    """A chain of steps from one row of float32 values to another."""
    first = helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", inputs])
    last = helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", outputs])
    graph = helper.make_graph([], "network", [first], [last])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    proto.graph.node.extend(_chain(proto, steps, "input", "output", "step"))
    return proto


def _chain(proto: ModelProto, steps: list[Step], first: str, last: str, prefix: str) -> list[NodeProto]:
    names = [first, *(f"{prefix}_{index}" for index in range(1, len(steps))), last]
    nodes = []
    for index, (operator, constant, attributes) in enumerate(steps):
        extra = [] if constant is None else [_add_constant(proto, f"{prefix}_constant_{index}", constant)]
        nodes.append(helper.make_node(operator, [names[index], *extra], [names[index + 1]], **attributes))
    return nodes


def _add_constant(proto: ModelProto, name: str, value: np.ndarray) -> str:
    proto.graph.initializer.append(numpy_helper.from_array(value, name))
    proto.ir_version = max(proto.ir_version, 4)  # Before 4, every weight also had to be an input.
    return name
