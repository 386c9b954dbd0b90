"""Affine resampling of image batches."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


def warp(x: Tensor, sources: Tensor, mode: str) -> Tensor:
    """`sources` is (1 or N, 2, 3), in pixels from the centre. Outside the image is 0."""
    height, width = x.shape[2:]
    matrix = (sources * torch.tensor([[2 / width], [2 / height]])).to(x.device)
    down, across = (torch.arange(side, device=x.device) - (side - 1) / 2 for side in (height, width))
    # Built plane by plane, since arithmetic along a last axis of two values is slow.
    planes = [
        (row[:, 0, None, None] * across + row[:, 2, None, None]) + row[:, 1, None, None] * down[:, None]
        for row in matrix.unbind(1)
    ]
    grid = torch.view_as_real(torch.complex(*planes))
    # Under one map the batch is one image of many channels, whose weights are worked out once.
    images = x.reshape(len(grid), -1, height, width)
    return grid_sample(images, grid, mode, align_corners=False).view(x.shape)
