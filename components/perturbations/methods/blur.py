"""Blurs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from proofmark.components.lazy import torch
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import Needs


class GaussianBlur(Perturbation):
    """Vibration. The level is the kernel's standard deviation in pixels."""

    needs: ClassVar[Needs] = Needs(data=("image",))
    method: str = "gaussian_blur"

    def apply(self, x: torch.Tensor, level: float, randoms: Sequence[np.random.Generator]) -> torch.Tensor:
        from scipy.ndimage import gaussian_filter1d

        # The blur of an identity matrix is the blur as a matrix, reflection at the edges included.
        down, across = (
            torch.from_numpy(gaussian_filter1d(np.eye(side, dtype=np.float32), level, axis=0, mode="mirror"))
            for side in x.shape[2:]
        )
        return down @ x @ across.T
