"""The blur of a lens out of focus. On running sums down the columns, a disk needs only the values at its edge."""

import numpy as np
import torch
from torch import Tensor

from proofmark.components.perturbations.filters import aligned_zeros, convolve_in_torch, disk, padding
from proofmark.components.perturbations.kernels import compiled

_U = np.uint64
_ROWS_AT_ONCE = 16


def defocus(x: Tensor, radius: float, smoothing: np.ndarray) -> Tensor:
    """With a disk, and then along each axis with `smoothing`, which is one row of three taps."""
    kernels = [shape := disk(radius), smoothing.T, smoothing]
    if not x.is_cpu:
        return convolve_in_torch(x, kernels)
    reaches = np.count_nonzero(shape, 0)[len(shape) // 2 :] // 2
    down = smoothing[0].astype(np.float32)
    planes = x.reshape(-1, *x.shape[2:]).contiguous().numpy()
    rows, columns = padding(x, kernels)
    made = _blur(planes, rows, columns, reaches, down, down * np.float32(shape.max()))
    return torch.from_numpy(made).view(x.shape)


@compiled
def _blur(
    planes: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    reaches: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
) -> np.ndarray:
    """`reaches` is how far the disk extends up and down, at each distance from its middle column."""
    made, (height, width), stride = np.empty_like(planes), planes.shape[1:], len(columns)
    sums, disks = np.zeros((len(rows), stride), np.float32), aligned_zeros(_ROWS_AT_ONCE * stride)
    side, middle = across[0], across[1]
    for plane in range(len(planes)):
        _sum_down(planes[plane], rows, columns, down[0], down[1], sums)
        for top in range(0, height, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, height - top)
            _add_columns(sums[top:].reshape(-1), stride, reaches, disks[: count * stride])
            for row in range(count):
                for column in range(width):
                    at = _U(row * stride) + _U(column)
                    smooth = side * (disks[at] + disks[at + _U(2)]) + middle * disks[at + _U(1)]
                    made[plane, _U(top + row), column] = smooth
    return made


@compiled
def _sum_down(
    plane: np.ndarray, rows: np.ndarray, columns: np.ndarray, side: float, middle: float, sums: np.ndarray
) -> None:
    """Of the padded and smoothed plane, below a first row of zeros."""
    width = plane.shape[1]
    margin = (len(columns) - width) // 2
    for row in range(len(rows) - 2):
        a, b, c = _U(rows[row]), _U(rows[row + 1]), _U(rows[row + 2])
        above, line = sums[row, margin:], sums[row + 1, margin:]
        for x in range(width):
            line[x] = above[x] + side * (plane[a, x] + plane[c, x]) + middle * plane[b, x]
    for edge in range(2 * margin):
        column = edge if edge < margin else edge + width
        for row in range(len(sums)):
            sums[row, _U(column)] = sums[row, _U(margin + columns[column])]


@compiled
def _add_columns(sums: np.ndarray, stride: int, reaches: np.ndarray, out: np.ndarray) -> None:
    """The plane is one long row, in which each end of a column is an offset. Four columns go in a pass."""
    radius = len(reaches) - 1
    bottoms, tops = (radius + 1 + reaches) * stride + radius, (radius - reaches) * stride + radius
    a, b = _U(bottoms[0]), _U(tops[0])
    for i in range(_U(len(out))):
        out[i] = sums[a + i] - sums[b + i]
    for near in range(1, radius + 1, 2):
        far = min(near + 1, radius)
        weight = np.float32(far > near)
        a, b, c, d = (
            _U(bottoms[near] - near),
            _U(tops[near] - near),
            _U(bottoms[near] + near),
            _U(tops[near] + near),
        )
        e, f, g, h = _U(bottoms[far] - far), _U(tops[far] - far), _U(bottoms[far] + far), _U(tops[far] + far)
        for i in range(_U(len(out))):
            inner = (sums[a + i] - sums[b + i]) + (sums[c + i] - sums[d + i])
            out[i] += inner + weight * ((sums[e + i] - sums[f + i]) + (sums[g + i] - sums[h + i]))
