"""A property as its owner states it, which a VNN-LIB file is held against."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import NonNegativeInt

from proofmark.components.verification.formulas import Constraint, Malformed, alternatives, parse, satisfiable

Statement = NonNegativeInt | str
"""The class that must win, or a formula over the outputs that must be true."""
Case = tuple[Constraint, ...]
_OUTPUT = re.compile(r"\bY_(?:0|[1-9][0-9]{0,8})\b")
_MOST_STEPS = 5000


def checked(statement: Statement) -> Statement:
    if isinstance(statement, str):
        try:
            violations = Stated(statement).violations
        except Malformed as error:
            raise ValueError(f"{error.reason}. Write a class's index, or such as (> Y_0 Y_1)") from None
        if not any(map(satisfiable, violations)):
            raise ValueError("this holds for any outputs, so it states nothing")
    return statement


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

    @property
    def violations(self) -> list[Case]:
        forms, names = parse(self.formula), set(_OUTPUT.findall(self.formula))
        if len(forms) != 1 or not names:
            raise Malformed(1, "expected one formula over the outputs Y_j")
        return list(map(tuple, alternatives(forms[0], 1, names, _MOST_STEPS, negated=True)))

    def is_covered_by(self, cases: Sequence[Case]) -> bool:
        """Whether every violation is one of these cases. No, if that takes too long to show."""
        pending = [
            (violation, 0)
            for violation in self.violations
            if not any({*_bare(case)} <= {*_bare(violation)} for case in cases)
        ]
        for _ in range(_MOST_STEPS):
            if not pending:
                return True
            outcome, escaped = pending.pop()
            if not satisfiable(outcome):
                continue
            if escaped == len(cases):
                return False
            pending += [((*outcome, _opposite(row)), escaped + 1) for row in cases[escaped]]
        return False


def _bare(case: Case) -> list[Constraint]:
    return [row._replace(line=0) for row in case]


def _opposite(row: Constraint) -> Constraint:
    return Constraint(tuple((name, -factor) for name, factor in row.terms), -row.constant, not row.strict, 0)
