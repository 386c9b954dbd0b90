"""The linear maps between layers. Each acts on the last axis of flat values."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

Change = Callable[[Tensor], Tensor]
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


class Operator(ABC):
    weight: Tensor

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """W·x."""

    @abstractmethod
    def backward(self, a: Tensor) -> Tensor:
        """a·W: coefficients on the outputs become coefficients on the inputs."""

    @abstractmethod
    def changed(self, change: Change) -> Operator:
        """The same map with `change` applied to its weights."""

    @abstractmethod
    def rows(self, index: np.ndarray) -> sparse.csr_array:
        """These rows of W."""

    @property
    def absolute(self) -> Operator:
        """|W|. It is kept, unless the weights are being trained."""
        return self.changed(torch.abs) if self.weight.requires_grad else self._absolute

    @cached_property
    def _absolute(self) -> Operator:
        return self.changed(torch.abs)

    @cached_property
    def single(self) -> Operator:
        """In float32, for searches whose result is confirmed afterwards."""
        return self.changed(Tensor.float)


@dataclass(eq=False)
class Dense(Operator):
    weight: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return _onednn(x, self._packed) if self._suits_onednn(x) else functional.linear(x, self.weight)

    def backward(self, a: Tensor) -> Tensor:
        return _onednn(a, self._packed_transposed) if self._suits_onednn(a) else a @ self.weight

    def _suits_onednn(self, x: Tensor) -> bool:
        large = x.ndim == 2 and len(x) >= 12 and len(x) * self.weight.numel() > 2**21
        return large and _HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled()

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), None)

    @cached_property
    def _packed_transposed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.T.contiguous(), None)

    def changed(self, change: Change) -> Dense:
        return Dense(change(self.weight))

    def rows(self, index: np.ndarray) -> sparse.csr_array:
        chosen = self.weight.numpy(force=True)[index]
        count, width = chosen.shape
        columns = np.tile(np.arange(width, dtype=np.int32), count)
        return sparse.csr_array((chosen.ravel(), columns, np.arange(count + 1) * width), chosen.shape)


def _onednn(x: Tensor, weight: Tensor) -> Tensor:
    """x·weightᵀ. On AMD processors this is twice as quick as torch's default."""
    rows = (
        functional.pad(x, (0, 0, 0, -len(x) % 16)) if len(x) % 16 else x.contiguous()
    )  # Each new shape compiles.
    return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")[: len(x)]


@dataclass(eq=False)
class Diagonal(Operator):
    weight: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight

    def backward(self, a: Tensor) -> Tensor:
        return a * self.weight

    def changed(self, change: Change) -> Diagonal:
        return Diagonal(change(self.weight))

    def rows(self, index: np.ndarray) -> sparse.csr_array:
        parts = self.weight.numpy(force=True)[index], index, np.arange(len(index) + 1)
        return sparse.csr_array(parts, (len(index), len(self.weight)))


@dataclass(eq=False)
class Sparse(Operator):
    """Pooling, shuffling, and any matrix that is mostly zeros."""

    pattern: sparse.csr_array
    weight: Tensor
    """The values at the pattern's entries."""

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Sparse:
        matrix.sum_duplicates()
        return cls(matrix, torch.from_numpy(matrix.data))

    def forward(self, x: Tensor) -> Tensor:
        return _times(self._matrix, x)

    def backward(self, a: Tensor) -> Tensor:
        return _times(self._transposed, a)

    def changed(self, change: Change) -> Sparse:
        return Sparse(self.pattern, change(self.weight))

    def rows(self, index: np.ndarray) -> sparse.csr_array:
        return self._scipy[index]

    @cached_property
    def _scipy(self) -> sparse.csr_array:
        parts = self.weight.numpy(force=True), self.pattern.indices, self.pattern.indptr
        return sparse.csr_array(parts, self.pattern.shape)

    @cached_property
    def _matrix(self) -> Tensor:
        return _torch_csr(self._scipy).to(self.weight.device)

    @cached_property
    def _transposed(self) -> Tensor:
        return _torch_csr(self._scipy.T.tocsr()).to(self.weight.device)


def _torch_csr(matrix: sparse.csr_array) -> Tensor:
    starts, columns = (torch.from_numpy(part).int() for part in (matrix.indptr, matrix.indices))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch calls CSR a beta
        return torch.sparse_csr_tensor(starts, columns, torch.from_numpy(matrix.data), matrix.shape)


def _times(matrix: Tensor, x: Tensor) -> Tensor:
    columns = x.reshape(-1, x.shape[-1]).T.contiguous()
    return (matrix @ columns).T.reshape(*x.shape[:-1], matrix.shape[0])


@dataclass(eq=False)
class Conv(Operator):
    """A 2-D convolution. A 1-D one has height one."""

    weight: Tensor
    shape: tuple[int, int, int]
    """The input's channels, height and width."""
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Top, left, bottom, right."""
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1

    @cached_property
    def output_shape(self) -> tuple[int, int, int]:
        height, width = (self._travel(axis) // self.stride[axis] + 1 for axis in (0, 1))
        return len(self.weight), height, width

    def forward(self, x: Tensor) -> Tensor:
        images, padding = x.reshape(-1, *self.shape), self.padding[:2]
        if not self._symmetric:
            top, left, bottom, right = self.padding
            images, padding = functional.pad(images, (left, right, top, bottom)), (0, 0)
        result = functional.conv2d(
            images, self.weight, None, self.stride, padding, self.dilation, self.groups
        )
        return result.reshape(*x.shape[:-1], prod(self.output_shape))

    def backward(self, a: Tensor) -> Tensor:
        top, left = self.padding[:2]
        images = functional.conv_transpose2d(
            a.reshape(-1, *self.output_shape),
            self.weight,
            stride=self.stride,
            padding=(top, left) if self._symmetric else 0,
            output_padding=[self._travel(axis) % self.stride[axis] for axis in (0, 1)],
            groups=self.groups,
            dilation=self.dilation,
        )
        if not self._symmetric:
            images = images[:, :, top : top + self.shape[1], left : left + self.shape[2]]
        return images.reshape(*a.shape[:-1], prod(self.shape))

    def changed(self, change: Change) -> Conv:
        return replace(self, weight=change(self.weight))

    def rows(self, index: np.ndarray) -> sparse.csr_array:
        channel, position = np.divmod(index, prod(self.output_shape[1:]))
        columns = self._taps[position]
        inside = columns >= 0
        if self.groups > 1:
            group = channel // (len(self.weight) // self.groups)
            columns = columns + (group * (prod(self.shape) // self.groups)).astype(np.int32)[:, None]
        weights = self.weight.numpy(force=True).reshape(len(self.weight), -1)[channel]
        starts = np.append(0, inside.sum(1).cumsum()).astype(np.int32)
        return sparse.csr_array((weights[inside], columns[inside], starts), (len(index), prod(self.shape)))

    @cached_property
    def _taps(self) -> np.ndarray:
        """For each output position, the inputs under the first group's kernel; negative in the padding."""
        top, left, bottom, right = self.padding
        numbers = torch.arange(1, prod(self.shape) // self.groups + 1, dtype=torch.float64)
        image = functional.pad(numbers.reshape(1, -1, *self.shape[1:]), (left, right, top, bottom))
        windows = functional.unfold(image, self.weight.shape[2:], self.dilation, 0, self.stride)
        return (windows[0].T.int() - 1).contiguous().numpy()

    @property
    def _symmetric(self) -> bool:
        return self.padding[:2] == self.padding[2:]

    def _travel(self, axis: int) -> int:
        """How far the kernel can move along an axis of the padded input."""
        padded = self.shape[1 + axis] + self.padding[axis] + self.padding[2 + axis]
        return padded - self.dilation[axis] * (self.weight.shape[2 + axis] - 1) - 1
