"""Layers that never move two inputs apart, and keep the length of a gradient where they can."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

_RIDGE = 1e-5


def orthogonalised(matrix: Tensor) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer. One Cholesky factor costs as much as one Björck round."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    gram = matrix @ matrix.T
    ridge = _RIDGE * gram.diagonal().mean() * torch.eye(len(gram), device=gram.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(gram + ridge), matrix, upper=False)


class Orthogonal(nn.Module):
    """A dense layer or, given a `patch`, a convolution whose windows do not overlap.

    Only then is the norm of the kernel, as a matrix, that of the convolution. In evaluation mode the
    weight is a constant, so the export is a plain Gemm or Conv.
    """

    weight: Tensor

    def __init__(self, inputs: int, outputs: int, patch: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.patch = patch
        self.free = nn.Parameter(
            nn.init.orthogonal_(torch.empty(outputs, inputs * torch.Size(patch).numel()))
        )
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("weight", self.free.detach().clone().view(outputs, inputs, *patch))

    def train(self, mode: bool = True) -> Self:
        if not mode:
            self.weight = orthogonalised(self.free.detach()).reshape(self.weight.shape).contiguous()
        return super().train(mode)

    def forward(self, x: Tensor) -> Tensor:
        weight = orthogonalised(self.free).reshape(self.weight.shape) if self.training else self.weight
        if not self.patch:
            return functional.linear(x, weight, self.bias)
        convolve = functional.conv2d if len(self.patch) == 2 else functional.conv1d
        return convolve(x, weight, self.bias, self.patch)


class GroupSort(nn.Module):
    """Sorts each pair of channels: one from the first half, and one from the second (Anil et al., 2019)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.half_width = channels // 2

    def forward(self, x: Tensor) -> Tensor:
        first, second = x[:, : self.half_width], x[:, self.half_width :]
        if self.training:  # The same values, with a much cheaper backward pass.
            excess = (first - second).relu()
            return torch.cat([first - excess, second + excess], 1)
        return torch.cat([torch.minimum(first, second), torch.maximum(first, second)], 1)
