"""The worst case for text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import PositiveInt, field_validator

from proofmark.components.attacks.attack import Attack
from proofmark.components.errors import InputError
from proofmark.components.registry import Needs
from proofmark.components.settings import AnyCase, Levels

if TYPE_CHECKING:
    from proofmark.components.attacks.search import Search

MOST_EDITS = 100


class TypoSearch(Attack):
    """The fewest typos that change the answer, found from scores alone."""

    needs: ClassVar[Needs] = Needs("scores", data=("text",), problems=("classification",))
    method: str = "typo_search"
    norm: Annotated[Literal["edits"], AnyCase] = "edits"  # type: ignore[assignment]
    eps: Levels
    """How many characters of a sentence may be inserted, deleted, replaced or swapped with a neighbour."""
    tries: PositiveInt = 8
    """Queries for each word and edit. With enough, every single edit is tried."""

    @field_validator("eps")
    @classmethod
    def _count_edits(cls, budgets: tuple[float, ...]) -> tuple[float, ...]:
        if any(budget % 1 or budget > MOST_EDITS for budget in budgets):
            raise ValueError(f"eps counts edits, so it takes whole numbers up to {MOST_EDITS}")
        return budgets

    @property
    def minimal(self) -> bool:
        return True

    def run(self, search: Search) -> None:
        from proofmark.components.attacks.typos import search_typos

        if search.threat.domain.scale is not None or search.threat.domain.grid is not None:
            raise InputError("The constraints are for numbers, and the data is text. Remove them.")
        search_typos(search, int(self.eps[-1]), self.tries)
