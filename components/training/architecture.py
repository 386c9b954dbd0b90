"""The family of architectures that `improve` can train from scratch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from proofmark.components.registry import Method, by_name
from proofmark.components.settings import Number

if TYPE_CHECKING:
    from torch import nn

_USUAL_DROP_RATE = 0.1


class Architecture(Method):
    family: ClassVar[str] = "architecture"
    package: ClassVar[str] = "proofmark.components.training.methods"

    @property
    def code(self) -> tuple[str, ...]:
        """References to the user's own code."""
        return ()

    def build(self, shape: tuple[int, ...], outputs: int) -> nn.Module:
        """A fresh network for standardised samples of this shape."""
        raise NotImplementedError


def _own_network(value: Any) -> Any:
    return {"method": "custom", "network": value} if isinstance(value, str) and ":" in value else value


def _drop_rate(value: Any) -> Any:
    return value * _USUAL_DROP_RATE if isinstance(value, bool) else value


NamedArchitecture = Annotated[Architecture, by_name(Architecture), BeforeValidator(_own_network)]
DropRate = Annotated[
    Number, Field(ge=0, lt=1), BeforeValidator(_drop_rate, json_schema_input_type=bool | float)
]
