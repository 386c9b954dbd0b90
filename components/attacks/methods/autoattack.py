"""Standard AutoAttack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from proofmark.components.attacks.attack import Attack
from proofmark.components.registry import Needs

if TYPE_CHECKING:
    from proofmark.components.attacks.search import Search

Members = tuple[dict[str, Any], ...]

_LAST: Members = ({"method": "fab", "each_rival": True}, {"method": "square"})
_STANDARD: Members = ({"method": "apgd"}, {"method": "apgd", "loss": "targeted"}, *_LAST)
_L1: Members = (
    {"method": "apgd", "restarts": 5},
    {"method": "apgd", "loss": "targeted", "rivals": 5},
    *_LAST,
)
_RANDOM: Members = ({"method": "apgd"}, {"method": "apgd", "loss": "dlr"})
_MASKING_SHARE = 0.002


class AutoAttack(Attack):
    """APGD, targeted APGD, targeted FAB and Square in turn, each on what is left (Croce and Hein, 2020)."""

    needs: ClassVar[Needs] = Needs("gradients", problems=("classification",))
    slowness: ClassVar[int] = 16
    method: str = "autoattack"

    def run(self, search: Search) -> None:
        members = _L1 if self.norm == "l1" else _STANDARD
        if search.ledger.judge.model.random:
            members = _RANDOM
            search.notes.add(
                "The model is random, so APGD ran on averaged gradients, without FAB and Square."
            )
        for member in members:
            before = len(search.open_rows)
            Attack.named(member["method"]).model_validate(member | {"norm": self.norm, "eps": self.eps}).run(
                search
            )
            if member["method"] == "square" and before - len(search.open_rows) > _MASKING_SHARE * len(
                search.y
            ):
                search.notes.add(
                    "Square broke samples that every gradient attack missed: the gradients may be masked."
                )
