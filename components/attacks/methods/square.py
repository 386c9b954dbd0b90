"""Square Attack."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import PositiveInt

from proofmark.components.attacks.attack import Attack
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_PROBLEM

if TYPE_CHECKING:
    from proofmark.components.attacks.search import Search


class Square(Attack):
    """Random search on scores alone, so masked gradients do not fool it (Andriushchenko et al., 2020)."""

    needs: ClassVar[Needs] = Needs("scores", problems=ANY_PROBLEM)
    slowness: ClassVar[int] = 8
    method: str = "square"
    queries: PositiveInt = 5000
    restarts: PositiveInt = 1

    def run(self, search: Search) -> None:
        from proofmark.components.attacks.random_search import Hunt, hunting_losses

        for loss in hunting_losses(search) * self.restarts:
            if len(rows := search.open_rows):
                Hunt.begin(search, rows, loss).go_on(search, range(self.queries))
