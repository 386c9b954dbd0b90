"""Affine resampling of image batches. `sources` is (1 or N, 2, 3), in pixels from the centre. Outside is 0."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from proofmark.components.perturbations.kernels import compiled


def warp(x: Tensor, sources: Tensor) -> Tensor:
    """Bilinear."""
    if not x.is_cpu or min(x.shape[2:]) < 2:
        return warp_in_torch(x, sources, "bilinear")
    # Under one map the batch is one image of many channels, whose weights are worked out once.
    images = x.reshape(len(sources), -1, *x.shape[2:]).contiguous().numpy()
    return torch.from_numpy(_warp(images, sources.contiguous().numpy())).view(x.shape)


def warp_in_torch(x: Tensor, sources: Tensor, mode: str) -> Tensor:
    """The same on any device."""
    half = torch.tensor([x.shape[3] / 2, x.shape[2] / 2, 1])
    matrix = (sources * half / half[:2, None]).to(x)
    grid = affine_grid(matrix, [len(matrix), *x.shape[1:]], align_corners=False)
    return grid_sample(x, grid.expand(len(x), -1, -1, -1), mode, align_corners=False)


@compiled
def _warp(images: np.ndarray, sources: np.ndarray) -> np.ndarray:
    count, channels, height, width = images.shape
    made = np.empty((count, channels, height * width), np.float32)
    corner, weights = np.empty(height * width, np.uint32), np.empty((4, height * width), np.float32)
    a = np.empty(height * width, np.float32)
    b, c, d = a[1:], a[width:], a[width + 1 :]
    for image in range(count):
        _neighbours(sources[image], height, width, corner, weights)
        p, q, r, s = weights[0], weights[1], weights[2], weights[3]
        for channel in range(channels):
            # Copied in order first: slanted reads from memory would defeat the prefetcher.
            plane, out = images[image, channel].ravel(), made[image, channel]
            for i in range(len(plane)):
                a[i] = plane[i]
            for i in range(len(out)):
                at = corner[i]
                out[i] = p[i] * a[at] + q[i] * b[at] + r[i] * c[at] + s[i] * d[at]
    return made


@compiled
def _neighbours(matrix: np.ndarray, height: int, width: int, corner: np.ndarray, weights: np.ndarray) -> None:
    """For each output pixel: a block of four pixels inside the image, and their weights, which fade outside it."""
    middle_x, middle_y = (width - 1) / 2, (height - 1) / 2
    (xx, xy, shift_x), (yx, yy, shift_y) = matrix
    for row in range(height):
        for column in range(width):
            x = xx * (column - middle_x) + xy * (row - middle_y) + shift_x + middle_x
            y = yx * (column - middle_x) + yy * (row - middle_y) + shift_y + middle_y
            left, top = np.floor(min(max(x, 0), width - 2)), np.floor(min(max(y, 0), height - 2))
            west, east = max(0, 1 - abs(x - left)), max(0, 1 - abs(x - left - 1))
            north, south = max(0, 1 - abs(y - top)), max(0, 1 - abs(y - top - 1))
            i = np.uint64(row * width + column)
            corner[i] = top * width + left
            weights[0, i], weights[1, i] = north * west, north * east
            weights[2, i], weights[3, i] = south * west, south * east
