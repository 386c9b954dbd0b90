"""Exact elimination against a linear program."""

from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from proofmark.components.verification.contradictions import contradictory
from proofmark.components.verification.expressions import Effort
from proofmark.components.verification.formulas import Constraint

NAMES = ["X_0", "Y_0", "Y_1"]


@given(st.lists(st.tuples(*[st.integers(-3, 3)] * 4), min_size=1, max_size=7))
def test_contradictions_are_those_that_an_lp_finds(rows):
    terms = [tuple((name, Fraction(a)) for name, a in zip(NAMES, row, strict=False) if a) for row in rows]
    case = tuple(Constraint(one, Fraction(row[3]), False, 0) for one, row in zip(terms, rows, strict=True))
    program = linprog([0, 0, 0], [row[:3] for row in rows], [-row[3] for row in rows], bounds=(None, None))
    assert contradictory(case, Effort()) != program.success
