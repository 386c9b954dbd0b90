"""The family of attacks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt

from proofmark.components.registry import Method, Needs
from proofmark.components.settings import ANY_PROBLEM, Levels, Norm

if TYPE_CHECKING:
    from proofmark.components.attacks.search import Search

NO_BUDGETS: Any = Field((), exclude_if=lambda budgets: not budgets)


class Attack(Method):
    family: ClassVar[str] = "attack"
    package: ClassVar[str] = "proofmark.components.attacks.methods"
    needs: ClassVar[Needs] = Needs("gradients", problems=ANY_PROBLEM)
    slowness: ClassVar[int] = 1
    """An attack that spends long on each sample gets batches this many times smaller."""

    norm: Norm = "linf"
    eps: Levels
    """The budgets, in the units of `input_range`."""
    target: NonNegativeInt | None = None
    """The index of the class to reach. Without it, any wrong class will do."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` steers in bfloat16 where the hardware is faster for it, and in float32 near the boundary."""

    @property
    def minimal(self) -> bool:
        """Whether it runs once, with no budget, for each sample's nearest breaking input."""
        return False

    def run(self, search: Search) -> None:
        """Offer `search` inputs that may break its open samples."""
        raise NotImplementedError


class MinimalAttack(Attack):
    """Its budgets are optional: they only say where to read the distances."""

    needs: ClassVar[Needs] = Needs("gradients", problems=("classification",))

    eps: Levels = NO_BUDGETS

    @property
    def minimal(self) -> bool:
        return True
