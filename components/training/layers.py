"""The layers that our architectures share."""

import torch
from torch import Tensor, nn


def drop_rate(rate: float, block: int, sides: tuple[int, ...]) -> float:
    """How often a block starts at a place where it fits, so that about `rate` of the map is dropped."""
    for side in sides:
        rate *= side / (block * (side - block + 1))
    return rate


class DropBlock(nn.Module):
    """In training, zeroes whole blocks of each channel (Ghiasi et al., 2018). For images and series."""

    def __init__(self, rate: float, block: int = 7) -> None:
        super().__init__()
        self.rate, self.block = rate, block

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        sides, block = x.shape[2:], min(self.block, *x.shape[2:])
        places = x.new_empty(*x.shape[:2], *(side - block + 1 for side in sides), dtype=torch.float32)
        starts = nn.functional.pad(
            places.bernoulli_(drop_rate(self.rate, block, sides)), [block - 1] * 2 * len(sides)
        )
        for axis in range(2, x.ndim):
            starts = starts.unfold(axis, block, 1).amax(-1)
        kept = 1 - starts
        return x * (kept * (kept.numel() / kept.sum().clamp(min=1))).to(x.dtype)


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu()


class Mean(nn.Module):
    """Over all places of each channel."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(list(range(2, x.ndim)))
