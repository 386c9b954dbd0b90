"""An attacker who may paint one square of an image, anywhere and in any colours."""

from dataclasses import dataclass
from math import floor, inf, sqrt

from torch import Tensor

from proofmark.components.threat import Threat


@dataclass(frozen=True)
class PatchThreat(Threat):
    """`eps` is the square's share of the image's area."""

    def side(self, x: Tensor) -> int:
        height, width = x.shape[2:]
        return min(max(height, width), floor(sqrt(min(self.eps, 1e6) * height * width * (1 + 1e-10))))

    @property
    def _anywhere(self) -> Threat:
        return Threat("linf", inf, self.domain)

    @property
    def stuck(self) -> int:
        return 0

    def box(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._anywhere.box(x)

    def realise(self, x: Tensor, proposals: Tensor) -> Tensor:
        # Scaling a value there and back may have moved it by its last digit.
        return self._anywhere.realise(x, x.where((proposals - x).abs() <= 2.0**-22 * x.abs(), proposals))

    def distance(self, x: Tensor, points: Tensor) -> Tensor:
        """The share that the smallest square over every changed pixel covers."""
        changed = (points != x).any(1)
        side = _extent(changed.any(1)).maximum(_extent(changed.any(2)))
        return side.double().square() / changed.shape[1:].numel()


def _extent(changed: Tensor) -> Tensor:
    """From each row's first true entry to its last."""
    return ((changed.cumsum(1) > 0) & (changed.flip(1).cumsum(1).flip(1) > 0)).sum(1)
