"""Masks and boxes, moved as their image is."""

import torch
from torch import Tensor

from proofmark.components.data.dataset import Placement
from proofmark.components.perturbations.warping import warp_in_torch

_IN_VIEW = 0.5
"""An object of which less is left is neither required nor held against a detector."""


def move_masks(masks: Tensor, sources: Tensor) -> Tensor:
    """(N, height, width) labels. What moves in from outside is 0."""
    return warp_in_torch(masks[:, None].float(), sources, "nearest")[:, 0].to(masks.dtype)


def hulls(boxes: Tensor, sources: Tensor, height: int, width: int) -> Tensor:
    """(N, boxes, 4) as x1, y1, x2, y2: the hull of each box's moved corners."""
    matrix, size = sources.to(boxes), boxes.new_tensor([width, height])
    corners = boxes[..., [0, 1, 2, 1, 0, 3, 2, 3]].unflatten(-1, (4, 2)) - size / 2
    moved = (corners - matrix[:, None, None, :, 2]) @ matrix[:, None, :, :2].inverse().mT + size / 2
    return torch.cat(moved.aminmax(dim=2), -1)


def cut(boxes: Tensor, height: int, width: int) -> Tensor:
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height] * 2))


def move_truth(form: str, y: Tensor, sources: Tensor, height: int, width: int) -> Tensor:
    """Within the top left part of this size. What moves in from outside has no label."""
    y = y.clone()
    if form == "masks":
        y[:, :height, :width] = move_masks(y[:, :height, :width] + 1, sources) - 1
        return y
    whole = hulls(y[..., :4], sources, height, width)
    y[..., :4] = cut(whole, height, width)
    left, area = ((boxes[..., 2:4] - boxes[..., :2]).prod(-1) for boxes in (y, whole))
    y[..., 5] = y[..., 5].where(left >= _IN_VIEW * area, 1.0)
    y[..., 4] = y[..., 4].where((left > 0) | (area == 0), -1.0)
    return y


def in_sample(sources: Tensor, placement: Placement) -> Tensor:
    """A map in an image's own pixels, for the image as it is resized."""
    scale = torch.tensor(placement.placed[::-1]) / torch.tensor(placement.own[::-1])
    return sources * scale[:, None] / torch.cat([scale, torch.ones(1)])
