"""Convolution, pooling and reductions."""

from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from proofmark.components.verification.graph.builder import Symbol
from proofmark.components.verification.graph.operators import Conv
from proofmark.components.verification.graph.step import Refusal, Step, rule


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
