"""A property as its owner states it, which a VNN-LIB file is held against."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pydantic import NonNegativeInt

from proofmark.components.verification.contradictions import SEARCH_STEPS, contradictory
from proofmark.components.verification.expressions import Effort, Malformed, next_form
from proofmark.components.verification.formulas import Case, Constraint, Expander

Statement = NonNegativeInt | str
"""The class that must win, or a formula over the outputs that must be true."""
_OUTPUT = re.compile(r"\bY_(?:0|[1-9][0-9]{0,8})\b")


def checked(statements: dict[str, Statement]) -> dict[str, Statement]:
    effort, search = Effort(), Effort(SEARCH_STEPS)
    for formula, name in {one: name for name, one in statements.items() if isinstance(one, str)}.items():
        try:
            violations = _violations(formula, effort)
        except Malformed as error:
            cure = "Write a class's index, or such as (> Y_0 Y_1)"
            raise ValueError(f"for '{name}', {error.reason}. {cure}") from None
        if all(contradictory(case, search) for case in violations):
            raise ValueError(f"the formula for '{name}' holds for any outputs, so it states nothing")
    return statements


def _violations(formula: str, effort: Effort) -> list[Case]:
    names = set(_OUTPUT.findall(formula))
    form, end = next_form(formula, 0, effort)
    if not names or next_form(formula, end, effort)[0] is not None:
        raise Malformed(0, "expected one formula over the outputs Y_j")
    return list(map(tuple, Expander(names, effort).alternatives(form, 0, negated=True)))


@dataclass(frozen=True)
class Stated:
    formula: str

    @classmethod
    def of(cls, statement: Statement, outputs: int) -> "Stated":
        if isinstance(statement, str):
            return cls(statement)
        leads = " ".join(
            f"(> Y_{statement} Y_{other})" for other in range(max(outputs, 2)) if other != statement
        )
        return cls(leads if leads.count("(") == 1 else f"(and {leads})")

    @property
    def outputs(self) -> int:
        return max(int(name[2:]) for name in _OUTPUT.findall(self.formula)) + 1

    @cached_property
    def violations(self) -> list[Case]:
        return _violations(self.formula, Effort())

    def is_covered_by(self, boxes: Iterable[list[Case]]) -> bool:
        """Whether every violation is one of each box's cases. No, if that takes too long to show."""
        effort = Effort()
        return all(self._covered(cases, effort) for cases in dict.fromkeys(map(_bare, boxes)))

    def _covered(self, cases: tuple[Case, ...], effort: Effort) -> bool:
        same = set(cases)
        pending = [(violation, 0) for violation in _bare(self.violations) if violation not in same]
        while pending and effort.left > 0:
            outcome, escaped = pending.pop()
            if contradictory(outcome, effort):
                continue
            if escaped == len(cases):
                return False
            pending += [((*outcome, _opposite(row)), escaped + 1) for row in cases[escaped]]
        return not pending


def _bare(cases: list[Case]) -> tuple[Case, ...]:
    """Equal whatever their spelling and place."""
    return tuple(tuple(sorted(row._replace(place=0) for row in case)) for case in cases)


def _opposite(row: Constraint) -> Constraint:
    return Constraint(tuple((name, -factor) for name, factor in row.terms), -row.constant, not row.strict, 0)
