"""The family of natural disturbances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from proofmark.components.registry import Method
from proofmark.components.settings import Levels

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import Tensor


class Perturbation(Method):
    family: ClassVar[str] = "perturbation"
    package: ClassVar[str] = "proofmark.components.perturbations.methods"

    levels: Levels
    """Strengths, as the physical quantity. 0 means none."""

    def apply(self, x: Tensor, level: float, randoms: Sequence[Generator]) -> Tensor:
        """A disturbed copy of the batch. `randoms` holds each sample's own source of randomness."""
        raise NotImplementedError
