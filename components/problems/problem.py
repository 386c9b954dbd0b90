"""What every kind of problem supplies, so that attacks, sweeps and training are written once."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Protocol

from proofmark.components.settings import ProblemKind

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from proofmark.components.data.dataset import Dataset
    from proofmark.components.problems.depiction import Depiction


class Problem(Protocol):
    """All methods take (N, outputs) and the targets, and answer per sample."""

    kind: ClassVar[ProblemKind]
    graded: ClassVar[bool]
    """Whether one wrong answer can be worse than another, so that an attack goes on after a success."""

    @property
    def metrics(self) -> tuple[str, ...]:
        """What is measured when the spec does not say."""

    def correct(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Whether each answer is acceptable. NaN never is."""

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        """How far each answer is from wrong: positive when correct. Differentiable."""

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The training loss."""

    def attack_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """A loss with the training loss's gradient direction, which does not vanish on confident answers."""

    def columns(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        """The per-sample table's entries, `correct` among them."""

    def depict(self, output: Tensor, y: Tensor, data: Dataset) -> tuple[Depiction, Depiction]:
        """The answer and the truth of one sample, given without the batch axis."""
