"""What a replay checked, what it could not, and which results no longer stand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed


class Fault(NamedTuple):
    result: str
    status: Literal["stale", "fails"]
    """`stale` if something that it rests on has changed, and `fails` if its evidence does not replay."""
    reason: str
    results: int = 1


@dataclass
class Replay:
    changes: dict[str, str] = field(default_factory=dict)
    """By a file of the folder, `spec:SECTION`, `input:ROLE` or `input:PATH`: what happened to it."""
    checked: Counter[str] = field(default_factory=Counter)
    unchecked: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    results: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def stands(self, result: str, rests_on: Iterable[str | None], count: int = 1) -> bool:
        """Count a result in, and mark it stale if any of these has changed."""
        self.results[result] += count
        causes = dict.fromkeys(self.changes[key] for key in rests_on if key and key in self.changes)
        if causes:
            self.faults.append(Fault(result, "stale", " ".join(causes), count))
        return not causes

    def fail(self, result: str, reason: str, count: int = 1) -> None:
        self.faults.append(Fault(result, "fails", reason, count))

    @contextmanager
    def reading(self, result: str, count: int = 1) -> Iterator[None]:
        """Evidence that cannot be read fails, and the replay goes on."""
        try:
            with blamed("Its evidence cannot be read"):
                yield
        except InputError as error:
            self.fail(result, str(error), count)

    def skip(self, what: str) -> None:
        if what not in self.unchecked:
            self.unchecked.append(what)

    @property
    def passed(self) -> bool:
        return not self.faults and not self.changes

    @property
    def headline(self) -> str:
        total = self.results.total()
        if self.passed:
            rest = "Some things could not be checked." if self.unchecked else "Nothing was left unchecked."
            return f"No change and no fault was found in {total:,} results. {rest}"
        stale, failing = (
            sum({one.result: one.results for one in self.faults if one.status == status}.values())
            for status in ("stale", "fails")
        )
        untouched = "" if self.faults else " The folder is not as it was written."
        return f"Of {total:,} results, {stale:,} are stale and {failing:,} fail.{untouched}"
