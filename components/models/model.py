"""The one model type that every method works on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from proofmark.components.errors import Unsupported

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import Tensor, nn


@dataclass(frozen=True)
class Model:
    """A user's model behind one calling convention.

    `scores`, `module` and `graph` are the same function. It takes a float32 batch in the data's shape
    (images are NCHW) and in the units of `input_range`: layout and normalisation happen inside.
    It returns (N, outputs). A classifier gives logits of two or more classes, whatever its file gives.

    If the model ends in a softmax or sigmoid, `scores` takes the logarithm of its probabilities, while
    `module` and `graph` stop before it. They then rank the classes alike but differ in value, so compare
    the graph's values with `graph_scores`.
    """

    scores: Callable[[Tensor], Tensor]
    """The user's own runtime at full precision. Takes any batch size, and returns a tensor on the CPU."""
    module: Callable[[], nn.Module]
    """The differentiable form: our own cached copy, in evaluation mode, with frozen weights.

    Raises `Unsupported`, with the reason, for a model that only gives scores.
    """
    graph: Callable[[], ModelProto]
    """The form for the verifier, cached. Raises `Unsupported` as `module` does."""
    arrange: Callable[[Tensor], Tensor] = lambda x: x
    """Puts a batch in the layout that the user's model takes, without normalising it."""
    random: bool = False
    """Whether two calls on one input differ."""
    files: tuple[Path, ...] = field(default=())
    before_activation: Callable[[Tensor], Tensor] | None = None
    """The graph run in float32, for a model whose `scores` are not the graph's own values."""
    normalisation: tuple[Tensor, Tensor] | None = None
    """The mean and deviation that are applied on the way in, shaped to broadcast over a sample."""

    @property
    def has_gradients(self) -> bool:
        try:
            self.module()
        except Unsupported:
            return False
        return True

    def graph_scores(self, x: Tensor) -> Tensor:
        """The graph's outputs as a float32 runtime rounds them: the user's own, where it gives them."""
        return (self.before_activation or self.scores)(x)
