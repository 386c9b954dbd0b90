"""Linear filters of image batches. Edges are reflected, however wide the kernel is."""

from functools import lru_cache
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

_BLOCK = 32
_DIRECT_WIDTH = 7
"""Wider kernels are quicker through the Fourier transform."""

Taps = tuple[float, ...]


def gaussian_taps(sigma: float) -> Taps:
    reach = int(4 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return tuple(weights / weights.sum())


def box_taps(length: float) -> Taps:
    """Centred, so a length that is not odd and whole covers its end pixels in part."""
    reach = max(0, ceil((length - 1) / 2))
    weights = np.clip(max(length, 1) / 2 + 0.5 - np.abs(np.arange(-reach, reach + 1)), 0, 1)
    return tuple(weights / weights.sum())


def disk(radius: float) -> np.ndarray:
    offsets = np.arange(-int(radius), int(radius) + 1)
    inside = offsets[:, None] ** 2 + offsets**2 <= radius**2
    return inside / inside.sum()


def defocus(x: Tensor, radius: float) -> Tensor:
    return convolve(x, _smoothed_disk(radius))


@lru_cache(32)
def _smoothed_disk(radius: float) -> np.ndarray:
    """Below a radius of 1 the disk is a single pixel, and only the smoothing acts."""
    sigma = min(radius + 0.1, 0.6) if radius < 1 else 0.5
    taps = np.exp(-0.5 * (np.arange(-1, 2) / sigma) ** 2)
    kernel = disk(radius)
    for axis in (0, 1):
        kernel = np.apply_along_axis(np.convolve, axis, kernel, taps / taps.sum())
    return kernel


def across(x: Tensor, taps: Taps) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    out = torch.empty_like(rows)
    for made, read, band in _bands(taps, x.shape[-1], x.device):
        torch.mm(rows[:, read], band.T, out=out[:, made])
    return out.view(x.shape)


def down(x: Tensor, taps: Taps) -> Tensor:
    parts = [band @ x[..., read, :] for _, read, band in _bands(taps, x.shape[-2], x.device)]
    return parts[0] if len(parts) == 1 else torch.cat(parts, -2)


def convolve(x: Tensor, kernel: np.ndarray) -> Tensor:
    """With a square, symmetric kernel of odd width."""
    (height, width), reach = x.shape[-2:], len(kernel) // 2
    weights = torch.from_numpy(kernel).to(x)
    padded = _reflect(x, reach)
    if len(kernel) <= _DIRECT_WIDTH:
        planes = padded.reshape(1, -1, *padded.shape[-2:])
        return conv2d(planes, weights.expand(planes.shape[1], 1, -1, -1), groups=planes.shape[1]).view(
            x.shape
        )
    size = [-(-side // 16) * 16 for side in padded.shape[-2:]]
    blurred = torch.fft.irfft2(torch.fft.rfft2(padded, size).mul_(torch.fft.rfft2(weights, size)), size)
    return blurred[..., 2 * reach : 2 * reach + height, 2 * reach : 2 * reach + width]


def _reflect(x: Tensor, reach: int) -> Tensor:
    if reach < min(x.shape[-2:]):
        return torch.nn.functional.pad(x, [reach] * 4, "reflect")
    rows, columns = (torch.from_numpy(_reflected(side, reach)).to(x.device) for side in x.shape[-2:])
    return x[..., rows[:, None], columns]


def _reflected(side: int, reach: int) -> np.ndarray:
    return np.pad(np.arange(side), reach, "reflect")


@lru_cache(32)
def _bands(taps: Taps, side: int, device: torch.device) -> list[tuple[slice, slice, Tensor]]:
    """The filter as a banded matrix, cut into blocks so that products skip its zeros."""
    reach, matrix = len(taps) // 2, np.zeros((side, side))
    sources = np.lib.stride_tricks.sliding_window_view(_reflected(side, reach), len(taps))
    np.add.at(matrix, (np.arange(side)[:, None], sources), np.broadcast_to(taps, sources.shape))
    blocks = [
        (slice(start, start + _BLOCK), slice(max(0, start - reach), start + _BLOCK + reach))
        for start in range(0, side, _BLOCK)
    ]
    return [(made, read, torch.tensor(matrix[made, read], device=device).float()) for made, read in blocks]
