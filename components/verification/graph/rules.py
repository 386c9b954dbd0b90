"""One rule per ONNX operator. An operator without a rule is refused."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto
from scipy import sparse

from proofmark.components.verification.graph.activations import EXP, LOG, RELU, SIGMOID
from proofmark.components.verification.graph.builder import Affine, Builder, Symbol, compact, gathering
from proofmark.components.verification.graph.operators import Conv
from proofmark.components.verification.graph.step import Refusal, Step, Value

Rule = Callable[[Step], Any]
RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


@rule("Identity", "Dropout")
def _unchanged(step: Step) -> Symbol:
    if step.option("training_mode", False, 2):
        raise Refusal("it is in training mode, so the model is random")
    return step.x


@rule("Cast", "CastLike")
def _cast(step: Step) -> Value:
    x = step.inputs[0]
    like = step.inputs[-1]
    to_float = isinstance(like, Symbol) or like.dtype in (np.float32, np.float64)
    if not to_float or step.option("to", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise Refusal("it rounds to a type other than float32 or float64")
    return x if isinstance(x, Symbol) else x.astype(np.float32)


@rule("Shape", "Size")
def _measure(step: Step) -> list[np.ndarray]:
    return step.evaluate([step.x.index])


@rule("Flatten")
def _flatten(step: Step) -> Symbol:
    return step.x.at(step.x.index.reshape(prod(step.x.shape[: step.option("axis", 1)]), -1))


@rule("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Gather", "Split", "Expand", "Tile")
@rule("DepthToSpace", "SpaceToDepth")
def _move(step: Step) -> list[Symbol]:
    return [step.x.at(index) for index in step.evaluate([step.x.index, *step.inputs[1:]])]


@rule("Resize", "Upsample")
def _resize(step: Step) -> Symbol:
    if step.option("mode", "nearest") != "nearest" or "crop" in step.option(
        "coordinate_transformation_mode", ""
    ):
        raise Refusal("only the mode 'nearest' is supported")
    return step.x.at(step.evaluate([step.x.index.astype(float), *step.inputs[1:]])[0].round().astype(int))


@rule("Concat")
def _concatenate(step: Step) -> Symbol:
    shape = np.concatenate([np.empty(part.shape, bool) for part in step.inputs], step.option("axis")).shape
    total, start = Affine({}, np.zeros(prod(shape))), 0
    for part in step.inputs:
        stop = start + part.shape[step.option("axis")]
        places = np.arange(prod(shape)).reshape(shape).take(range(start, stop), step.option("axis"))
        if isinstance(part, Symbol):
            index = np.full(prod(shape), -1)
            index[places] = part.index
            total = step.build.summed(total, _gathered(step.build, part.at(index[:, None])).base)
        else:
            total.bias[places] = part
        start = stop
    return Symbol.of(total, shape)


@rule("Pad")
def _pad(step: Step) -> Symbol:
    x, pads = step.x, step.option("pads", position=1)
    before, after = np.zeros((2, len(x.shape)), int)
    axes = list(step.option("axes", range(len(x.shape)), 3))
    before[axes], after[axes] = np.reshape(pads, (2, -1))
    cropped = x.index[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in zip(before, after, strict=True))]
    widths = np.stack([before, after], 1).clip(0)
    if (mode := step.option("mode", "constant")) != "constant" or not widths.any():
        return x.at(np.pad(cropped, widths, mode))
    index = np.pad(cropped + 1, widths) - 1
    filling = (index < 0) * np.asarray(step.option("value", 0.0, 2)).item()
    return step.build.scaled(_gathered(step.build, x.at(index[..., None])), 1.0, filling)


def _gathered(build: Builder, windows: Symbol, weight: np.ndarray | float = 1.0) -> Symbol:
    """The weighted sum over the last axis, without its negative entries."""
    matrix = gathering(windows.index.reshape(-1, windows.shape[-1]), len(windows.base), weight)
    return Symbol.of(build.mapped(matrix, windows.base), windows.shape[:-1])


def _plus(build: Builder, x: Value, y: Value) -> Any:
    if isinstance(x, Symbol):
        return build.added(x, y) if isinstance(y, Symbol) else build.scaled(x, 1.0, y)
    return build.scaled(y, 1.0, x) if isinstance(y, Symbol) else x.astype(float) + y


def _times(build: Builder, x: Value, factor: Any) -> Any:
    return build.scaled(x, factor) if isinstance(x, Symbol) else x.astype(float) * factor


def _maximum(build: Builder, x: Value, y: Value) -> Any:
    if not isinstance(x, Symbol):
        return _maximum(build, y, x) if isinstance(y, Symbol) else np.maximum(x, y)
    if isinstance(y, Symbol):
        return build.larger(x, y)
    return build.scaled(build.activate(build.scaled(x, 1.0, -y), RELU), 1.0, y)


def _minimum(build: Builder, x: Value, y: Value) -> Any:
    return _times(build, _maximum(build, _times(build, x, -1.0), _times(build, y, -1.0)), -1.0)


@rule("Add", "Sum", "Max", "Min")
def _combine(step: Step) -> Symbol:
    if "axis" in step.attributes:
        raise Refusal("it broadcasts in the manner of opset 6")
    combine = {"Max": _maximum, "Min": _minimum}.get(step.node.op_type, _plus)
    return reduce(lambda x, y: combine(step.build, x, y), step.inputs)


@rule("Sub")
def _subtract(step: Step) -> Symbol:
    return _plus(step.build, step.inputs[0], _times(step.build, step.inputs[1], -1.0))


@rule("Neg")
def _negate(step: Step) -> Symbol:
    return step.build.scaled(step.x, -1.0)


@rule("Mul")
def _multiply(step: Step) -> Symbol:
    x, factor = sorted(step.inputs, key=lambda value: not isinstance(value, Symbol))
    if isinstance(factor, Symbol):
        raise Refusal("both factors depend on the model's input")
    return step.build.scaled(x, factor)


@rule("Div")
def _divide(step: Step) -> Symbol:
    return step.build.scaled(step.x, 1 / step.inputs[1].astype(float))


@rule("BatchNormalization")
def _batch_norm(step: Step) -> Symbol:
    if step.option("training_mode", 0):
        raise Refusal("it is in training mode")
    column = (-1, *[1] * (len(step.x.shape) - 2))
    scale, shift, mean, variance = (value.astype(float).reshape(column) for value in step.inputs[1:])
    factor = scale / np.sqrt(variance + step.option("epsilon", 1e-5))
    return step.build.scaled(step.x, factor, shift - factor * mean)


def _matrix_product(build: Builder, x: Any, y: Any) -> Symbol:
    if isinstance(x, Symbol) == isinstance(y, Symbol):
        raise Refusal("exactly one factor must depend on the model's input")
    if isinstance(y, Symbol):
        flipped = _matrix_product(build, _transposed(y), x.T)
        return _transposed(flipped) if x.ndim > 1 else flipped
    if y.ndim > 2:
        raise Refusal("its weights have more than two axes")
    matrix, count = compact(y.reshape(len(y), -1).T), prod(x.shape[:-1])
    if count > 1:
        matrix = sparse.kron(sparse.eye_array(count), matrix, format="csr")
    return Symbol.of(build.mapped(matrix, build.flat(x)), (*x.shape[:-1], *y.shape[1:]))


def _transposed(x: Any) -> Any:
    if len(x.shape) < 2:
        return x
    return x.at(x.index.swapaxes(-1, -2)) if isinstance(x, Symbol) else x.T


@rule("MatMul")
def _matmul(step: Step) -> Symbol:
    return _matrix_product(step.build, *step.inputs)


@rule("Gemm")
def _gemm(step: Step) -> Symbol:
    flags = step.option("transA"), step.option("transB")
    x, y = (_transposed(value) if flag else value for value, flag in zip(step.inputs, flags, strict=False))
    shift = _times(step.build, step.option("C", np.zeros(1), 2), step.option("beta", 1.0))
    return _plus(
        step.build, step.build.scaled(_matrix_product(step.build, x, y), step.option("alpha", 1.0)), shift
    )


def _geometry(step: Step, kernel: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Strides, dilations, and the padding before and after each axis."""
    size, ones = np.array(step.x.shape[2:]), [1] * len(kernel)
    strides, dilations = np.array(step.option("strides", ones)), np.array(step.option("dilations", ones))
    mode = step.option("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return strides, dilations, np.reshape(step.option("pads", [0, 0] * len(kernel)), (2, -1))
    total = ((-(-size // strides) - 1) * strides + (np.array(kernel) - 1) * dilations + 1 - size).clip(0)
    halves = np.array([total // 2, total - total // 2])
    return strides, dilations, halves if mode == "SAME_UPPER" else halves[::-1]


@rule("Conv")
def _convolve(step: Step) -> Symbol:
    x, weight = step.x, step.inputs[1].astype(float)
    if len(x.shape) not in (3, 4) or x.shape[0] != 1:
        raise Refusal("it must be a 1-D or 2-D convolution of one sample")
    strides, dilations, pads = _geometry(step, weight.shape[2:])

    def planar(values: Any, filler: int) -> Any:
        return (filler, *map(int, values))[-2:]

    conv = Conv(
        torch.from_numpy(weight.reshape(*weight.shape[:2], *planar(weight.shape[2:], 1))),
        (x.shape[1], *planar(x.shape[2:], 1)),  # type: ignore[arg-type]
        planar(strides, 1),
        planar(pads[0], 0) + planar(pads[1], 0),
        planar(dilations, 1),
        step.option("group", 1),
    )
    if weight.shape[1:] == x.shape[1:] and not pads.any():  # The kernel covers the input: a dense layer.
        result = step.build.mapped(weight.reshape(len(weight), -1), step.build.flat(x))
    else:
        result = step.build.convolved(x, conv)
    shape = (1, len(weight), *conv.output_shape[5 - len(x.shape) :])
    bias = step.option("B", np.zeros(1), 2).reshape(-1, *[1] * (len(shape) - 2))
    return step.build.scaled(Symbol.of(result, shape), 1.0, bias)


_PADDING, _OVERHANG = -1, -2


def _windows(step: Step) -> np.ndarray:
    """The entries under each pooling window, along a new last axis."""
    kernel = tuple(step.option("kernel_shape"))
    strides, dilations, pads = _geometry(step, kernel)
    extent, whole = (np.array(kernel) - 1) * dilations + 1, [(0, 0), (0, 0)]
    index = np.pad(step.x.index, [*whole, *pads.T], constant_values=_PADDING)
    if step.option("ceil_mode"):
        size = np.array(index.shape[2:])
        overhang = -(size - extent) % strides
        overhang *= size + overhang - extent < size - pads[1]  # No window starts in the padding at the end.
        index = np.pad(index, [*whole, *((0, extra) for extra in overhang)], constant_values=_OVERHANG)
    windows: Any = sliding_window_view(index, tuple(extent), tuple(range(2, index.ndim)))
    windows = windows[(..., *(slice(None, None, stride) for stride in (*strides, *dilations)))]
    return windows.reshape(*windows.shape[: index.ndim], -1)


@rule("AveragePool")
def _average_pool(step: Step) -> Symbol:
    windows = _windows(step)
    counted = windows >= (_PADDING if step.option("count_include_pad") else 0)
    return _gathered(step.build, step.x.at(windows), 1 / counted.sum(-1).reshape(-1, 1))


@rule("MaxPool")
def _max_pool(step: Step) -> Symbol:
    windows = _windows(step)
    return step.build.largest(step.x.at(np.where(windows < 0, windows.max(-1, keepdims=True), windows)))


@rule("ReduceMean", "ReduceSum", "ReduceMax", "GlobalAveragePool", "GlobalMaxPool")
def _reduce(step: Step) -> Symbol:
    x, operator = step.x, step.node.op_type
    axes = list(range(2, len(x.shape)) if operator.startswith("Global") else step.option("axes", (), 1))
    if not axes and step.option("noop_with_empty_axes"):
        return x
    axes = [int(axis) for axis in axes or range(len(x.shape))]
    moved = np.moveaxis(x.index, axes, range(-len(axes), 0))
    windows = x.at(moved.reshape(*moved.shape[: -len(axes)], -1))
    if "Max" in operator:
        result = step.build.largest(windows)
    else:
        result = _gathered(step.build, windows, 1.0 if operator == "ReduceSum" else 1 / windows.shape[-1])
    return result.at(np.expand_dims(result.index, axes)) if step.option("keepdims", 1) else result


@rule("Relu", "Sigmoid", "Exp", "Log")
def _activate(step: Step) -> Symbol:
    activation = {"Relu": RELU, "Sigmoid": SIGMOID, "Exp": EXP, "Log": LOG}[step.node.op_type]
    earlier, before = step.build.activated.get(step.x.base, (None, step.x.base))
    if (earlier, activation) == (EXP, LOG):
        return Symbol(before, step.x.index)
    return step.build.activate(step.x, activation)


@rule("Tanh")
def _tanh(step: Step) -> Symbol:
    return step.build.scaled(step.build.activate(step.build.scaled(step.x, 2.0), SIGMOID), 2.0, -1.0)


@rule("LeakyRelu", "PRelu", "Abs")
def _leaky_relu(step: Step) -> Symbol:
    build, x = step.build, step.x
    slope = np.asarray(-1.0 if step.node.op_type == "Abs" else step.option("alpha", 0.01, 1), float)
    build.settle(x.base)
    return build.added(build.scaled(x, slope), build.scaled(build.activate(x, RELU), 1 - slope))


def _clipped(build: Builder, x: Any, low: Any, high: Any) -> Symbol:
    """Ends at float32's limits are how exporters say that there is none."""
    low, high = np.asarray(min(low, high), float), np.asarray(high, float)
    if high > 3e38:
        return x if low < -3e38 else _maximum(build, x, low)
    if low < -3e38:
        return _minimum(build, x, high)
    return _minimum(build, _maximum(build, x, low), high)


@rule("Clip")
def _clip(step: Step) -> Symbol:
    return _clipped(step.build, step.x, step.option("min", -np.inf, 1), step.option("max", np.inf, 2))


@rule("HardSigmoid")
def _hard_sigmoid(step: Step) -> Symbol:
    line = step.build.scaled(step.x, step.option("alpha", 0.2), step.option("beta", 0.5))
    return _clipped(step.build, line, 0.0, 1.0)


@rule("Softmax", "LogSoftmax")
def _softmax(step: Step) -> Symbol:
    """log p_i = −log Σ_j exp(z_j − z_i)."""
    build, x = step.build, step.x
    axis = step.option("axis", -1 if step.opset >= 13 else 1)
    if (x.shape[axis] if step.opset >= 13 else prod(x.shape[axis:])) != x.index.size:
        raise Refusal("it must run over all values of one sample")
    build.settle(x.base)
    entries = x.index.ravel()
    gaps = build.added(x.at(entries[None, :]), build.scaled(x.at(entries[:, None]), -1.0))
    total = _gathered(build, build.activate(gaps, EXP))
    result = build.scaled(build.activate(total, LOG), -1.0)
    build.logits[result.base] = x
    if step.node.op_type == "Softmax":
        result = build.activate(result, EXP)
        build.logits[result.base] = x
    return result.at(result.index.reshape(x.shape))
