"""Sums, products with constants, and activations."""

from functools import reduce
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from proofmark.components.verification.graph.activations import EXP, LOG, RELU, SIGMOID
from proofmark.components.verification.graph.builder import Builder, Symbol, compact
from proofmark.components.verification.graph.step import Refusal, Step, Value, rule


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
    unbounded = y < -3e38  # Ends at float32's limits are how exporters say that there is none.
    if unbounded.all():
        return build.scaled(x, np.ones_like(y))
    y = np.where(unbounded, 0.0, y)
    raised = build.scaled(build.activate(build.scaled(x, 1.0, -y), RELU), ~unbounded, y)
    return build.added(raised, build.scaled(x, unbounded)) if unbounded.any() else raised


def _minimum(build: Builder, x: Value, y: Value) -> Any:
    if isinstance(x, Symbol) and isinstance(y, Symbol):
        return build.smaller(x, y)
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
    floored = _maximum(build, x, np.asarray(min(low, high), float))
    return floored if high > 3e38 else _minimum(build, floored, np.asarray(high, float))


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
    total = build.gathered(build.activate(gaps, EXP))
    result = build.scaled(build.activate(total, LOG), -1.0)
    build.logits[result.base] = x
    if step.node.op_type == "Softmax":
        result = build.activate(result, EXP)
        build.logits[result.base] = x
    return result.at(result.index.reshape(x.shape))
