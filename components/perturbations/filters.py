"""Linear filters of image batches. Edges are reflected, however wide the kernel is."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil

import numpy as np
import torch
from torch import Tensor

from proofmark.components.perturbations.kernels import compiled

_TAPS_AT_ONCE = 5
_TILE = 4096
_U = np.uint64


def gaussian_taps(sigma: float, reach: int | None = None) -> np.ndarray:
    """One row, cut at four sigma unless `reach` is given."""
    reach = int(4 * sigma + 0.5) if reach is None else reach
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return weights[None] / weights.sum()


def box_taps(length: float) -> np.ndarray:
    """One row. It is centred, so a length that is not odd and whole covers its end pixels in part."""
    reach = max(0, ceil((length - 1) / 2))
    weights = np.clip(max(length, 1) / 2 + 0.5 - np.abs(np.arange(-reach, reach + 1)), 0, 1)
    return weights[None] / weights.sum()


def disk(radius: float) -> np.ndarray:
    offsets = np.arange(-int(radius), int(radius) + 1)
    inside = offsets[:, None] ** 2 + offsets**2 <= radius**2
    return inside / inside.sum()


def convolve(x: Tensor, kernels: Sequence[np.ndarray]) -> Tensor:
    """With each of these symmetric kernels of odd sides in turn."""
    if not x.is_cpu:
        return convolve_in_torch(x, kernels)
    rows, columns = padding(x, kernels)
    offsets, weights, ends = [], [], [0]
    for kernel in kernels:
        down, across = kernel.nonzero()
        spare = np.zeros(-len(down) % _TAPS_AT_ONCE, int)
        offsets.append(np.append(down * len(columns) + across, spare))
        weights.append(np.append(kernel[down, across], spare).astype(np.float32))
        ends.append(ends[-1] + len(offsets[-1]))
    planes = x.reshape(-1, *x.shape[2:]).contiguous().numpy()
    made = _filter(planes, rows, columns, np.concatenate(offsets), np.concatenate(weights), np.array(ends))
    return torch.from_numpy(made).view(x.shape)


def convolve_in_torch(x: Tensor, kernels: Sequence[np.ndarray]) -> Tensor:
    """The same on any device."""
    rows, columns = (torch.from_numpy(each).to(x.device) for each in padding(x, kernels))
    planes = x[..., rows[:, None], columns].flatten(0, 1)[:, None]
    for kernel in kernels:
        planes = torch.nn.functional.conv2d(planes, torch.tensor(kernel[None, None]).to(x))
    return planes.view(x.shape)


def padding(x: Tensor, kernels: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Which rows and which columns make up the padded image."""
    reaches = [sum(kernel.shape[axis] // 2 for kernel in kernels) for axis in (0, 1)]
    return [*map(_reflected, x.shape[2:], reaches)]


@lru_cache(64)
def _reflected(side: int, reach: int) -> np.ndarray:
    return np.pad(np.arange(side), reach, "reflect")


@compiled
def _filter(
    planes: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """A padded plane is one long row, in which each tap is an offset: loops stay long even for small images.

    Indices are unsigned throughout, since a possibly negative one stops vectorisation.
    """
    made, (height, width), stride = np.empty_like(planes), planes.shape[1:], len(columns)
    room = len(rows) * stride
    source, target = aligned_zeros(room), aligned_zeros(room)
    for plane in range(len(planes)):
        length = room
        _pad(planes[plane], rows, columns, source)
        for stage in range(len(ends) - 1):
            taps = slice(ends[stage], ends[stage + 1])
            length -= offsets[taps].max()
            _weigh(source, offsets[taps], weights[taps], target[:length])
            source, target = target, source
        for row in range(height):
            for column in range(width):
                made[plane, row, column] = source[_U(row * stride) + _U(column)]
    return made


@compiled
def aligned_zeros(count: int) -> np.ndarray:
    """From the start of a cache line, since a store that straddles two costs double."""
    values = np.zeros(count + 16, np.float32)
    return values[-np.int64(values.ctypes.data) // 4 % 16 :][:count]


@compiled
def _pad(plane: np.ndarray, rows: np.ndarray, columns: np.ndarray, padded: np.ndarray) -> None:
    width, stride = plane.shape[1], len(columns)
    reach = (stride - width) // 2
    for row in range(len(rows)):
        line, start = _U(rows[row]), _U(row * stride + reach)
        for column in range(width):
            padded[start + _U(column)] = plane[line, column]
    for edge in range(2 * reach):
        column = edge if edge < reach else edge + width
        for row in range(len(rows)):
            padded[_U(row * stride + column)] = padded[_U(row * stride + reach + columns[column])]


@compiled
def _weigh(source: np.ndarray, offsets: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(out), _TILE):
        tile = range(_U(start), _U(min(len(out), start + _TILE)))
        for tap in range(0, len(offsets), _TAPS_AT_ONCE):
            a, b, c = _U(offsets[tap]), _U(offsets[tap + 1]), _U(offsets[tap + 2])
            d, e = _U(offsets[tap + 3]), _U(offsets[tap + 4])
            p, q, r, s, t = (
                weights[tap],
                weights[tap + 1],
                weights[tap + 2],
                weights[tap + 3],
                weights[tap + 4],
            )
            for i in tile:
                more = p * source[a + i] + q * source[b + i] + r * source[c + i] + s * source[d + i]
                out[i] = (out[i] if tap else np.float32(0)) + t * source[e + i] + more
