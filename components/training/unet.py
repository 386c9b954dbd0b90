"""The layers of a U-Net."""

import torch
from torch import Tensor, nn


class _Level(nn.Module):
    """Halves its input, passes it through the levels below, and joins the result to the input again."""

    def __init__(self, channels: int, sides: tuple[int, ...], depth: int) -> None:
        super().__init__()
        halved, wider = tuple((side + 1) // 2 for side in sides), 2 * channels
        below = _Level(wider, halved, depth - 1) if depth > 1 else _convolution(wider, wider)
        # An odd side is one longer once it has been halved and doubled.
        odd = sides[0] % 2, sides[1] % 2
        up = nn.ConvTranspose2d(wider, channels, (2 + odd[0], 2 + odd[1]), stride=2, padding=odd)
        self.detour = nn.Sequential(_convolution(channels, wider, stride=2), below, up)
        self.join = _convolution(wider, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([x, self.detour(x)], 1))


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


def unet(shape: tuple[int, ...], classes: int, width: int, depth: int) -> nn.Module:
    """Gives (N, classes, height, width) logits."""
    body = _Level(width, shape[1:], depth) if depth else _convolution(width, width)
    return nn.Sequential(_convolution(shape[0], width), body, nn.Conv2d(width, classes, 1))
