"""Whether linear constraints contradict each other, by exact Fourier-Motzkin elimination."""

from collections import Counter
from contextlib import suppress
from fractions import Fraction
from itertools import product

from proofmark.components.verification.expressions import Effort, Exhausted
from proofmark.components.verification.formulas import Case, Sum, steps_for

SEARCH_STEPS = 2_000_000
"""For all cases of one file or statement. The elimination can grow without bound."""
Row = tuple[Sum, bool]


def contradictory(case: Case, effort: Effort) -> bool:
    """True only if that is shown before the effort is spent."""
    rows = [(dict(row.terms) | {"": row.constant}, row.strict) for row in case]
    with suppress(Exhausted):
        while signs := Counter((name, factor > 0) for row, _ in rows for name, factor in row.items() if name):
            effort.spend(8 + 2 * signs.total() + len(rows), 0)
            if one_sided := {name for name, positive in signs if (name, not positive) not in signs}:
                rows = [(row, strict) for row, strict in rows if one_sided.isdisjoint(row)]
            else:
                cheapest, _ = min(signs, key=lambda key: signs[key[0], True] * signs[key[0], False])
                rows = _without(cheapest, rows, effort)
        return any(row[""] >= 0 if strict else row[""] > 0 for row, strict in rows)
    return False


def _without(name: str, rows: list[Row], effort: Effort) -> list[Row]:
    """What the rows imply for the other variables."""
    above, below = ([one for one in rows if sign * one[0].get(name, 0) > 0] for sign in (1, -1))
    return [one for one in rows if name not in one[0]] + [
        (_combined(first, second, -first[name] / second[name], effort), strict or also_strict)
        for (first, strict), (second, also_strict) in product(above, below)
    ]


def _combined(first: Sum, second: Sum, factor: Fraction, effort: Effort) -> Sum:
    total = first | {name: first.get(name, 0) + factor * value for name, value in second.items()}
    effort.spend(2 * sum(map(steps_for, total.values())), 0)
    return {name: value for name, value in total.items() if value or not name}
