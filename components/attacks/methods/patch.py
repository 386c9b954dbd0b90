"""The patch attack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import NonNegativeInt, PositiveInt, field_validator

from proofmark.components.attacks.attack import Attack
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_PROBLEM, AnyCase, Levels

if TYPE_CHECKING:
    from proofmark.components.attacks.search import Search


class Patch(Attack):
    """Paints one square of each image, where and how it does the most harm (after Brown et al., 2017)."""

    needs: ClassVar[Needs] = Needs("gradients", data=("image",), problems=ANY_PROBLEM)
    method: str = "patch"
    norm: Annotated[Literal["patch"], AnyCase] = "patch"  # type: ignore[assignment]
    eps: Levels
    """The square's share of the image's area."""
    steps: PositiveInt = 30
    tries: PositiveInt = 6
    """How many places are tried, the most promising first."""
    place: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """The square's left and top edge in pixels, if it may only be there."""

    @field_validator("eps")
    @classmethod
    def _are_shares(cls, budgets: tuple[float, ...]) -> tuple[float, ...]:
        if budgets[-1] > 1:
            raise ValueError("eps is the patch's share of the image's area, so write 5% as 0.05")
        return budgets

    def run(self, search: Search) -> None:
        from proofmark.components.attacks.painting import paint

        paint(search, self.steps, self.tries, self.place)
