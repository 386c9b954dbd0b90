"""Proofmark's own attack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from proofmark.components.attacks.attack import Attack
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_PROBLEM, Number

if TYPE_CHECKING:
    from proofmark.components.attacks.search import Search


class Strong(Attack):
    """Gradient and gradient-free search in rounds, with the effort spent on what is nearest to breaking."""

    needs: ClassVar[Needs] = Needs("scores", problems=ANY_PROBLEM)
    method: str = "strong"
    effort: Annotated[Number, Field(ge=1)] = 1
    """Widens what counts as near. At 25, every sample gets every round."""

    def run(self, search: Search) -> None:
        from proofmark.components.attacks.cascade import Cascade

        Cascade(search, self.effort).run()
