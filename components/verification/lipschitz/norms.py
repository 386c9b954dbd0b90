"""Upper bounds on the L2 operator norms of linear maps. Power iteration would give lower ones."""

from math import ceil, sqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from proofmark.components.verification.graph.operators import Conv, Dense, Diagonal, Operator, Sparse

ROUNDED_UP = 1 + 1e-9
"""Far above the error of a float64 eigenvalue or FFT, relative to the largest singular value."""
_MOST_FOR_SVD = 2**22


def operator_norm(operator: Operator) -> float:
    match operator:
        case Diagonal():
            norm = float(operator.weight.abs().max())
        case Dense():
            norm = _largest_singular_value(operator.weight[None])
        case Sparse():
            norm = _sparse_norm(operator)
        case Conv():
            norm = max(
                _convolution_norm(kernel, operator) for kernel in operator.weight.chunk(operator.groups)
            )
    return norm * ROUNDED_UP


def _largest_singular_value(matrices: Tensor, known: float = 0.0) -> float:
    """Of a stack of matrices, or `known` if that is larger. From the Gram matrix, which is quicker than an SVD."""
    wide = matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.mH
    for part in wide.split(max(1, 2**14 // wide.shape[-2] ** 2)):
        grams = part @ part.mH
        # Where a Cholesky factor exists, no value is above the known one, and finding that out is cheap.
        above = (
            torch.linalg.cholesky_ex(known**2 * torch.eye(grams.shape[-1], dtype=torch.float64) - grams).info
            > 0
        )
        if above.any():
            known = max(known, sqrt(torch.linalg.eigvalsh(grams[above]).max()))
    return known


def _sparse_norm(operator: Sparse) -> float:
    """Schur's bound is exact for selections and even pooling. A small matrix of another kind gets its SVD."""
    matrix = operator.rows(np.arange(operator.pattern.shape[0]))
    if np.diff(matrix.indptr).max() > 1 and np.prod(matrix.shape) <= _MOST_FOR_SVD:
        return _largest_singular_value(torch.from_numpy(matrix.toarray())[None])
    return sqrt(abs(matrix).sum(0).max() * abs(matrix).sum(1).max())


def _convolution_norm(kernel: Tensor, conv: Conv) -> float:
    """The norm of the circular convolution on the padded input, of which this one is a submatrix.

    A stride becomes further input channels, and the Fourier transform then leaves a small matrix for each
    frequency (Sedghi et al., 2019).
    """
    spread = [(size - 1) * gap + 1 for size, gap in zip(kernel.shape[2:], conv.dilation, strict=True)]
    rows, columns = (ceil(size / step) for size, step in zip(spread, conv.stride, strict=True))
    full = kernel.new_zeros(*kernel.shape[:2], rows * conv.stride[0], columns * conv.stride[1])
    full[..., : spread[0] : conv.dilation[0], : spread[1] : conv.dilation[1]] = kernel
    phases = functional.unfold(full, conv.stride, stride=conv.stride).unflatten(2, (rows, columns))
    height, width = (
        ceil((conv.shape[1 + axis] + sum(conv.padding[axis::2])) / conv.stride[axis]) if taps > 1 else 1
        for axis, taps in enumerate((rows, columns))
    )
    # One column of frequencies at a time, so that memory does not grow with the image's area.
    across = torch.fft.rfft(phases, width).permute(3, 2, 0, 1)
    largest = 0.0
    for column in across:
        largest = _largest_singular_value(torch.fft.fft(column, height, 0), largest)
    return largest
