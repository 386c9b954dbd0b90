"""A faster input gradient for a network's first convolution.

A gradient of one or three channels leaves most of a CPU's vector lanes idle. Here a block of neighbouring pixels
becomes the channels of an ordinary convolution, whose result is shuffled back into place.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pixel_shuffle


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, forward: Callable, backward: Callable) -> Tensor:
        context.input_gradient = backward
        return forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.input_gradient(gradient), None, None


def stem(
    weight: Tensor, bias: Tensor | None, stride: int, padding: int, shape: torch.Size
) -> Callable[[Tensor], Tensor] | None:
    """The convolution with a square kernel, for samples of `shape`. None if blocks do not fit it."""
    outputs, channels, side, _ = weight.shape
    block = 4 if channels == 1 else 2
    if block % stride or shape[1] % block or shape[2] % block or not 0 <= side - 2 * padding <= stride:
        return None
    # Pixel r of a block gets kernel entry k from the output at offset (r + padding - k) / stride.
    taps = [
        (r, k, (r + padding - k) // stride)
        for r, k in product(range(block), range(side))
        if (r + padding - k) % stride == 0
    ]
    lowest, highest = min(tap[2] for tap in taps), max(tap[2] for tap in taps)
    margin = max(0, -lowest, highest + 1 - block // stride)
    kernel = weight.new_zeros(channels, block, block, outputs, margin + highest + 1, margin + highest + 1)
    for (row, down, top), (column, across, left) in product(taps, taps):
        kernel[:, row, column, :, margin + top, margin + left] = weight[:, :, down, across].T
    kernel = kernel.flatten(0, 2).contiguous(memory_format=torch.channels_last)

    def backward(gradient: Tensor) -> Tensor:
        blocks = conv2d(gradient, kernel, stride=block // stride, padding=margin)
        return pixel_shuffle(blocks, block)[:, :, : shape[1], : shape[2]]

    def convolve(x: Tensor) -> Tensor:
        return _WithGradient.apply(x, lambda x: conv2d(x, weight, bias, stride, padding), backward)

    return convolve
