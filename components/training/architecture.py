"""The family of architectures that `improve` can train from scratch."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.registry import Method

if TYPE_CHECKING:
    from torch import nn


class Architecture(Method):
    family: ClassVar[str] = "architecture"
    package: ClassVar[str] = "proofmark.components.training.methods"

    def build(self, shape: tuple[int, ...], outputs: int) -> nn.Module:
        """A fresh network for standardised samples of this shape."""
        raise NotImplementedError
