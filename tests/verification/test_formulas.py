"""Expanding a formula into cases loses and adds nothing."""

import operator
from fractions import Fraction
from itertools import product

from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from proofmark.components.verification.formulas import Constraint, Limit, alternatives, parse, satisfiable

NAMES = ["X_0", "Y_0", "Y_1"]
SIGNS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt, "=": operator.eq}
MEANINGS = SIGNS | {
    "+": operator.add,
    "-": operator.sub,
    "not": operator.not_,
    "and": lambda *parts: all(parts),
    "or": lambda *parts: any(parts),
    "=>": lambda condition, consequence: consequence or not condition,
}
simple = st.sampled_from([*NAMES, "-1", "0", "1"])
terms = simple | st.tuples(st.sampled_from("+-"), simple, simple)
formulas = st.recursive(
    st.tuples(st.sampled_from(list(SIGNS)), terms, terms),
    lambda inner: (
        st.tuples(st.just("not"), inner) | st.tuples(st.sampled_from(["and", "or", "=>"]), inner, inner)
    ),
    max_leaves=6,
)


def spelt(formula):
    return formula if isinstance(formula, str) else f"({' '.join(map(spelt, formula))})"


def meaning(formula, point):
    if isinstance(formula, str):
        return point[formula] if formula in point else int(formula)
    return MEANINGS[formula[0]](*(meaning(part, point) for part in formula[1:]))


def holds(atom, x, *y):
    if isinstance(atom, Limit):
        return SIGNS[("<" if atom.above else ">") + "=" * (not atom.strict)](x, atom.value)
    return atom.holds({"X": [x], "Y": y})


@given(formulas)
def test_the_cases_mean_what_the_formula_means(formula):
    cases = alternatives(parse(spelt(formula))[0], 1, NAMES, 10**5)
    for point in product([-1, 0, 1], repeat=3):
        expected = meaning(formula, dict(zip(NAMES, point, strict=True)))
        assert any(all(holds(atom, *point) for atom in case) for case in cases) == expected


@given(st.lists(st.tuples(*[st.integers(-3, 3)] * 4), min_size=1, max_size=7))
def test_contradictions_are_those_that_an_lp_finds(rows):
    case = tuple(
        Constraint(tuple(zip(NAMES, map(Fraction, row), strict=False)), Fraction(row[3]), False, 1)
        for row in rows
    )
    program = linprog([0, 0, 0], [row[:3] for row in rows], [-row[3] for row in rows], bounds=(None, None))
    assert satisfiable(case) == program.success
