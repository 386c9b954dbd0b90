"""The smoothed model that a smoothing certificate is about, for use in production."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from proofmark.components.errors import InputError
from proofmark.components.verification.smoothing.estimates import Spread
from proofmark.components.verification.smoothing.noise import NoisyCopies
from proofmark.components.verification.smoothing.statistics import separated


@dataclass(frozen=True)
class Smoothed:
    model: Callable[[np.ndarray], np.ndarray]
    """From a float32 batch in the units of `input_range` to a row of scores or values for each sample."""
    sigma: float | np.ndarray
    """The certificate's sigma, times each value's budget under constraints. A frozen value's is 0."""
    draws: int = 1000
    alpha: float = 0.001
    seed: int | None = None
    """For tests only: an attacker who knows the noise is not covered."""

    def predict(self, sample: np.ndarray) -> int | None:
        """The index of the smoothed model's class, but for a chance of `alpha`. None is an abstention."""
        counts = self._copies(sample).votes(self.draws)
        if len(counts) < 2:
            raise InputError("The model must give a score for each class. For a regressor, use `median`.")
        return int(counts.argmax()) if separated(counts, self.alpha) else None

    def median(self, sample: np.ndarray) -> np.ndarray:
        """An estimate of the smoothed regressor's values."""
        return Spread(self._copies(sample).values(self.draws)).median

    def _copies(self, sample: np.ndarray) -> NoisyCopies:
        return NoisyCopies(
            lambda x: torch.tensor(np.asarray(self.model(x.numpy()))).reshape(len(x), -1),
            torch.tensor(np.asarray(sample, np.float32)),
            torch.tensor(self.sigma),
            None if self.seed is None else [self.seed],
        )
