"""Convolution, pooling and reductions."""

from math import prod
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from proofmark.components.verification.graph.builder import Affine, Symbol
from proofmark.components.verification.graph.operators import Conv
from proofmark.components.verification.graph.step import Refusal, Step, rule


def _geometry(step: Step, kernel: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Strides, dilations, and the padding before and after each axis."""
    size, ones = np.array(step.x.shape[2:]), [1] * len(kernel)
    strides, dilations = np.array(step.option("strides", ones)), np.array(step.option("dilations", ones))
    mode = step.option("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return strides, dilations, np.reshape(step.option("pads", [0, 0] * len(kernel)), (2, -1))
    total = (-(-size // strides) - 1) * strides + (np.array(kernel) - 1) * dilations + 1 - size
    if step.node.op_type != "Conv" and ((total < 0).any() or (dilations > 1).any()):
        raise Refusal("runtimes disagree on auto_pad with dilations, or with strides beyond the kernel")
    if (total < -1).any():
        raise Refusal("runtimes disagree on auto_pad with strides beyond the kernel")
    total = total.clip(0)
    halves = np.array([total // 2, total - total // 2])
    return strides, dilations, halves if mode == "SAME_UPPER" else halves[::-1]


def _planar(step: Step, shape: tuple[int, ...]) -> Conv:
    """The node's convolution on inputs of this shape, with a 1-D one at height one."""
    weight = step.inputs[1].astype(float)
    if len(shape) not in (3, 4) or shape[0] != 1:
        raise Refusal("it must be a 1-D or 2-D convolution of one sample")
    strides, dilations, pads = _geometry(step, weight.shape[2:])

    def pair(values: Any, filler: int) -> Any:
        return (filler, *map(int, values))[-2:]

    return Conv(
        torch.from_numpy(weight.reshape(*weight.shape[:2], *pair(weight.shape[2:], 1))),
        (shape[1], *pair(shape[2:], 1)),  # type: ignore[arg-type]
        pair(strides, 1),
        pair(pads[0], 0) + pair(pads[1], 0),
        pair(dilations, 1),
        step.option("group", 1),
    )


def _with_bias(step: Step, result: Affine, shape: tuple[int, ...]) -> Symbol:
    bias = step.option("B", np.zeros(1), 2).reshape(-1, *[1] * (len(shape) - 2))
    return step.build.scaled(Symbol.of(result, shape), 1.0, bias)


@rule("Conv")
def _convolve(step: Step) -> Symbol:
    x, conv = step.x, _planar(step, step.x.shape)
    if conv.weight.shape[1:] == conv.shape and not any(
        conv.padding
    ):  # The kernel covers the input: a dense layer.
        result = step.build.mapped(conv.weight.flatten(1).numpy(), step.build.flat(x))
    else:
        result = step.build.convolved(x, conv)
    return _with_bias(step, result, (1, len(conv.weight), *conv.output_shape[5 - len(x.shape) :]))


@rule("ConvTranspose")
def _convolve_transposed(step: Step) -> Symbol:
    if step.option("output_shape") or step.option("auto_pad", "NOTSET").startswith("SAME"):
        raise Refusal("its padding must be given as 'pads'")
    x, (_, channels, *kernel) = step.x, step.inputs[1].shape
    strides, dilations, pads = _geometry(step, tuple(kernel))
    size = strides * (np.array(x.shape[2:]) - 1) + dilations * (np.array(kernel) - 1) + 1 - pads.sum(0)
    shape = (
        x.shape[0],
        channels * step.option("group", 1),
        *map(int, size + step.option("output_padding", 0)),
    )
    conv = _planar(step, shape)
    if prod(conv.output_shape) != x.index.size:
        raise Refusal("its output padding must be less than its stride")
    return _with_bias(
        step, step.build.mapped(conv.rows(np.arange(x.index.size)).T.tocsr(), step.build.flat(x)), shape
    )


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
    return step.build.gathered(step.x.at(windows), 1 / counted.sum(-1).reshape(-1, 1))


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
        result = step.build.gathered(windows, 1.0 if operator == "ReduceSum" else 1 / windows.shape[-1])
    return result.at(np.expand_dims(result.index, axes)) if step.option("keepdims", 1) else result
