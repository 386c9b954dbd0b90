"""Convolutions and dense layers whose weights are packed once, for oneDNN, in each direction.

torch packs a kernel anew on every call, and gives dense float32 layers to a library that runs at half speed on AMD.
"""

from collections.abc import Callable
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

Map = Callable[[Tensor], Tensor]

_onednn = torch.ops.mkldnn
_UNFUSED: tuple[str, list[float], str] = ("none", [], "")
"""oneDNN's own ReLU would turn NaN, which is a wrong answer, into 0."""
_NARROW = 32
"""Up to this many channels, the gradient of a strided convolution is faster in blocks."""


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, forward: Map, backward: Map) -> Tensor:
        context.input_gradient = backward
        return forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.input_gradient(gradient), None, None


class Packed(nn.Module):
    def __init__(self, forward: Map, backward: Map) -> None:
        super().__init__()
        self._maps = forward, backward

    def forward(self, x: Tensor) -> Tensor:
        return _Affine.apply(x, *self._maps)


def dense(weight: Tensor, bias: Tensor | None) -> Packed:
    """`x @ weight + bias`."""
    there, back = (_onednn._reorder_linear_weight(each.contiguous(), 64) for each in (weight.T, weight))
    return Packed(
        lambda x: _onednn._linear_pointwise(x, there, bias, *_UNFUSED),
        lambda gradient: _onednn._linear_pointwise(gradient, back, None, *_UNFUSED),
    )


def convolution(weight: Tensor, bias: Tensor | None, stride: int, padding: int, shape: torch.Size) -> Packed:
    """With a square kernel, for batches like one of `shape`."""
    outputs, channels, side, _ = weight.shape
    result = [shape[0], outputs, *((length + 2 * padding - side) // stride + 1 for length in shape[2:])]
    in_blocks = channels <= (_NARROW if stride > 1 else 3)
    backward = (_gradient_in_blocks if in_blocks else _gradient)(weight, stride, padding, shape, result)
    return Packed(_convolve(weight, bias, stride, padding, [*shape]), backward)


def _convolve(weight: Tensor, bias: Tensor | None, stride: int, padding: int, shape: list[int]) -> Map:
    geometry = [padding] * 2, [stride] * 2, [1, 1], 1
    packed = _onednn._reorder_convolution_weight(weight, *geometry, shape)
    return lambda x: _onednn._convolution_pointwise(x, packed, bias, *geometry, *_UNFUSED)


def _gradient(weight: Tensor, stride: int, padding: int, shape: torch.Size, result: list[int]) -> Map:
    unread = [(length + 2 * padding - weight.shape[2]) % stride for length in shape[2:]]
    geometry = [padding] * 2, unread, [stride] * 2, [1, 1], 1
    packed = _onednn._reorder_convolution_transpose_weight(weight, *geometry, result)
    return lambda slope: _onednn._convolution_transpose_pointwise(slope, packed, None, *geometry, *_UNFUSED)


def _gradient_in_blocks(
    weight: Tensor, stride: int, padding: int, shape: torch.Size, result: list[int]
) -> Map:
    """A gradient of few channels leaves most of a CPU's vector lanes idle.

    So a block of neighbouring pixels becomes the channels of an ordinary convolution, and is then put back in place.
    """
    _, channels, side, _ = weight.shape
    step = ceil((4 if channels == 1 else 2) / stride)
    block = step * stride
    down, across = (ceil(length / block) for length in shape[2:])
    # Pixel r of a block gets kernel entry r + padding - stride * offset from the output at that offset.
    lowest, highest = min(0, ceil((padding - side + 1) / stride)), (block - 1 + padding) // stride
    entries = torch.arange(block)[:, None] + padding - stride * torch.arange(lowest, highest + 1)
    entries = entries.where((entries >= 0) & (entries < side), side)
    kernel = pad(weight, (0, 1, 0, 1))[:, :, entries][..., entries].permute(2, 4, 1, 0, 3, 5).flatten(0, 2)
    # Padding is the same on all sides, so what the far side needs gives the near side blocks to skip.
    beyond = max((down - 1) * step - result[2], (across - 1) * step - result[3]) + highest + 1
    skip = ceil(max(0, beyond + lowest) / step)
    convolve = _convolve(kernel.contiguous(), None, step, skip * step - lowest, result)

    def gradient(slope: Tensor) -> Tensor:
        blocks = convolve(slope).permute(0, 2, 3, 1)[:, skip : skip + down, skip : skip + across]
        pixels = blocks.unflatten(3, (block, -1)).transpose(2, 3)
        pixels = pixels.reshape(-1, down * block, across * block, channels)
        return pixels[:, : shape[2], : shape[3]].permute(0, 3, 1, 2)

    return gradient
