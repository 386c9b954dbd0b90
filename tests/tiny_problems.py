"""Segmenters, detectors, counters and embedders that are small enough to work out by hand."""

import numpy as np
import torch
from torch import nn

CELL = 8


def threshold_segmenter(steepness=10.0, planes=2):
    """Class 1 where the pixel is above 0.5."""
    layer = nn.Conv2d(1, planes, 1)
    layer.weight.data = torch.tensor([0, steepness][-planes:]).view(planes, 1, 1, 1)
    layer.bias.data = torch.tensor([0, -steepness / 2][-planes:])
    return layer


def blobs(count=8, side=16, seed=0):
    """Grey images and their masks. A few pixels are labelled against the threshold."""
    random = np.random.default_rng(seed)
    x = random.uniform(0, 1, (count, 1, side, side)).astype(np.float32)
    return x, ((x[:, 0] > 0.5) ^ (random.random((count, side, side)) < 0.05)).astype(np.int64)


class CellDetector(nn.Module):
    """A candidate for each cell of a grid. Class 0 scores its mean red above 0.5, and class 1 its mean green."""

    def __init__(self, layout="yolov8", size=(16, 16), steepness=20.0):
        super().__init__()
        self.layout, self.size, self.steepness = layout, size, steepness
        down, across = torch.meshgrid(*(torch.arange(0.0, side, CELL) for side in size), indexing="ij")
        corner = torch.stack([across.flatten(), down.flatten()], 1)
        self.register_buffer("corners", torch.cat([corner, corner + CELL], 1))
        self.register_buffer("centres", torch.cat([corner + CELL / 2, 0 * corner + CELL], 1))
        self.register_buffer("shares", self.centres / torch.tensor(size[::-1] * 2))

    def forward(self, x):
        logits = self.steepness * (nn.functional.avg_pool2d(x[:, :2], CELL).flatten(2).transpose(1, 2) - 0.5)
        scores, nothing = logits.sigmoid(), 0 * logits[..., :1]
        if self.layout == "yolov8":
            return torch.cat([self.centres + nothing, scores], 2).transpose(1, 2)
        if self.layout == "yolov5":
            return torch.cat([self.centres + nothing, nothing + 1, scores], 2)
        if self.layout == "corners":
            return torch.cat([self.corners + nothing, scores], 2)
        if self.layout == "detr":
            return {"logits": torch.cat([logits, nothing], 2), "pred_boxes": self.shares + nothing}
        best, label = scores.max(2)
        if self.layout == "finished":
            return torch.cat([self.corners + nothing, best[..., None], label[..., None].float()], 2)
        if self.layout == "apart":
            return {"boxes": self.corners + nothing, "scores": best, "labels": label}
        kept = best > 0.05
        return [
            {"boxes": self.corners[keep], "scores": score[keep], "labels": classes[keep] + 1}
            for score, classes, keep in zip(best, label, kept, strict=True)
        ]


def scenes(count=8, size=(16, 16), seed=0):
    """Images with some cells lit in red or green, and their boxes."""
    random, grid = np.random.default_rng(seed), (size[0] // CELL, size[1] // CELL)
    labels = random.integers(-1, 2, (count, *grid))
    cells = random.uniform(0.1, 0.45, (count, 3, *grid))
    for channel in (0, 1):
        cells[:, channel] += 0.45 * (labels == channel)
    corners = np.broadcast_to(CellDetector(size=size).corners.numpy(), (count, grid[0] * grid[1], 4))
    y = np.concatenate([corners, labels.reshape(count, -1, 1)], 2).astype(np.float32)
    return cells.repeat(CELL, 2).repeat(CELL, 3).astype(np.float32), y


def clusters(count=12, seed=0):
    """Images of three kinds, and an embedder that tells them apart."""
    random, y = np.random.default_rng(seed), np.arange(count) % 3
    x = random.uniform(0.3, 0.7, (3, 1, 8, 8))[y] + random.normal(0, 0.03, (count, 1, 8, 8))
    torch.manual_seed(seed)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 6)), (x.astype(np.float32), y)


def to_onnx(network, x, path):
    example = torch.from_numpy(x[:2])
    result = network(example)
    names = list(result) if isinstance(result, dict) else ["output0"]
    axes = {"images": {0: "batch"}}
    torch.onnx.export(
        network, (example,), path, dynamo=False, input_names=["images"], output_names=names, dynamic_axes=axes
    )
    return str(path)


CASES = {
    "segmentation": lambda folder: (threshold_segmenter(), blobs(), {}),
    "detection": lambda folder: (CellDetector(), scenes(), {}),
    "counting": lambda folder: (CellDetector(), scenes(), {"problem": "counting"}),
    "similarity": lambda folder: (*clusters(), {"problem": "similarity"}),
}
"""For each problem: a model, its data and the rest of a spec."""
