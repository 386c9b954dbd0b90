"""A model's answers to noisy copies of one sample."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

_CPU_VALUES, _GPU_VALUES = 2**17, 2**23
"""Input values in one call of the model."""
_FEWEST = 8


class NoisyCopies:
    """Every call goes on with fresh noise, which `key` alone decides. The copies are not clipped."""

    def __init__(
        self,
        scores: Callable[[Tensor], Tensor],
        x: Tensor,
        deviation: float | Tensor,
        key: Sequence[int] | None,
    ) -> None:
        """`x` has no batch axis, and the noise is drawn on its device. Without a key it is unpredictable."""
        self._scores, self._x = scores, x
        self._deviation = torch.as_tensor(deviation).to(x)
        # NumPy's ziggurat keeps the normal's far tails, which a radius of several deviations rests on.
        self._random = np.random.Generator(np.random.SFC64(key))
        self._on_gpu = torch.Generator(x.device).manual_seed(int(self._random.integers(2**63)))
        self._batch = max(_FEWEST, (_GPU_VALUES if x.is_cuda else _CPU_VALUES) // x.numel())

    def votes(self, count: int) -> np.ndarray:
        """How often each class wins. A NaN answer is a vote for none."""
        return np.sum([_tally(outputs) for outputs in self._answers(count)], 0)

    def values(self, count: int) -> np.ndarray:
        """(count, outputs)."""
        return np.concatenate(list(self._answers(count)))

    def _answers(self, count: int) -> Iterator[np.ndarray]:
        for done in range(0, count, self._batch):
            noise = self._normal((min(self._batch, count - done), *self._x.shape))
            yield self._scores(torch.addcmul(self._x, noise, self._deviation, out=noise)).numpy(force=True)

    def _normal(self, shape: tuple[int, ...]) -> Tensor:
        if self._x.is_cuda:
            return torch.randn(shape, generator=self._on_gpu, device=self._x.device)
        return torch.from_numpy(self._random.standard_normal(shape, np.float32))


def _tally(outputs: np.ndarray) -> np.ndarray:
    return np.bincount(outputs.argmax(1)[~np.isnan(outputs).any(1)], minlength=outputs.shape[1])
