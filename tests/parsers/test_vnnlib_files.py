"""A VNN-LIB file is refused, or read as meaning exactly what a plain evaluation of its text gives."""

import gzip
import operator
import re
from fractions import Fraction
from functools import reduce
from itertools import pairwise, product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parsers.mutations import ENCODINGS, mutated

from proofmark.components.errors import InputError
from proofmark.components.verification import vnnlib
from proofmark.components.verification.expressions import Effort
from proofmark.components.verification.vnnlib import read_vnnlib

NAMES = ["X_0", "X_1", "Y_0", "Y_1"]
HEAD = "".join(f"(declare-const {name} Real)\n" for name in NAMES)
HEAD += "(assert (>= X_0 -1))\n(assert (<= X_0 1.0))\n(assert (>= X_1 0))\n(assert (<= X_1 5e-1))\n"
GOOD = f"""; A comment (with a bracket
(set-info :source |see (1; page 2|)
{HEAD}(assert (or (and (<= X_0 0) (<= Y_0 Y_1)) (and (> X_0 0.5) (>= (* 2 Y_0) (- X_1 (/ 1 2))))))
(assert (not (= Y_1 0)))
(check-sat)
"""
POINTS = [dict(zip(NAMES, p, strict=True)) for p in product([-1, 0, 1, 2], [0, 0.5], [-1, 0, 1], [0, 1])]
SIGNS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt, "=": operator.eq}
FOLDS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
FOLDS |= {"and": operator.and_, "or": operator.or_, "=>": operator.le}


def form(words, *parts):
    spelt = st.tuples(st.sampled_from(words), *parts, st.sampled_from([" ", " ", "\t", "\r\n", " ;)\n"]))
    return spelt.map(lambda all_: f"({all_[-1].join(all_[:-1])})")


numbers = st.sampled_from(["-1", "0", "1", "0.5", ".5", "+2.", "5E-1", "0.50000000000000000001"])
terms = st.recursive(
    st.sampled_from(NAMES) | numbers,
    lambda inner: form("+-", inner, inner) | form("-", inner) | form("*/", inner, numbers),
    max_leaves=2,
)
formulas = st.recursive(
    form(list(SIGNS), terms, terms) | form(list(SIGNS), terms, terms, terms),
    lambda inner: form(["not"], inner) | form(["and", "or", "=>"], inner, inner),
    max_leaves=4,
)


def commands(text):
    stack = [[]]
    for word in re.findall(r'\|[^|]*\||"[^"]*"|;[^\r\n]*|[()]|[^\s();|"]+|\S', text.removeprefix("\ufeff")):
        if word == "(":
            stack.append([])
        elif word[0] != ";":
            finished = stack.pop() if word == ")" else word
            stack[-1].append(finished)
    return stack[0]


def meaning(formula, point):
    if isinstance(formula, str):
        return Fraction(point.get(formula, formula))
    word, parts = formula[0], [meaning(part, point) for part in formula[1:]]
    if word in SIGNS:
        return all(SIGNS[word](*pair) for pair in pairwise(parts))
    if len(parts) == 1 and word in ("not", "-"):
        return not parts[0] if word == "not" else -parts[0]
    return reduce(FOLDS[word], parts)


def as_read(boxes, point):
    values = {letter: [point[f"{letter}_0"], point[f"{letter}_1"]] for letter in "XY"}

    def within(limit):
        sign = ("<" if limit.above else ">") + "=" * (not limit.strict)
        return SIGNS[sign](Fraction(values["X"][limit.input]), Fraction(limit.value))

    inside = (box for box in boxes if all(within(box.limit(*key)) for key in product((0, 1), (False, True))))
    return any(all(row.holds(values) for row in case) for box in inside for case in box.cases)


def assert_refused_or_right(path, text, encoding="utf-8"):
    """Gives whether it was read."""
    path.write_bytes(content := text.encode(encoding, "replace"))
    try:
        boxes = read_vnnlib(path).boxes
    except InputError as error:
        assert re.search(r", line \d+: ", str(error)) and len(str(error)) < 400
        if not re.search("meets its bounds|contradict", str(error)):
            return False
        boxes = []
    asserted = [one[1] for one in commands(content.decode(encoding)) if one[0] == "assert"]
    for point in POINTS:
        assert as_read(boxes, point) == all(meaning(formula, point) for formula in asserted)
    for box in boxes:
        assert box.ends().tolist() == [[float(box.limit(at, up).value) for at in (0, 1)] for up in (0, 1)]
    return bool(boxes)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "property.vnnlib"


@given(st.lists(formulas, min_size=1, max_size=2))
def test_any_formula_means_what_it_says(path, formulas):
    asserted = "".join(f"(assert {formula})\n" for formula in formulas)
    assert_refused_or_right(path, f"{HEAD}{asserted}(assert (< Y_1 9))")


@given(mutated(GOOD, ["X_999999999", "X_01", "=>", "(exit)", "()", "let"]), st.sampled_from(ENCODINGS))
def test_a_damaged_file_is_refused_or_means_what_it_says(path, text, encoding):
    assert_refused_or_right(path, text, encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_from_any_editor_is_read(path, encoding, newline):
    assert assert_refused_or_right(path, f"; Größe\n{GOOD}".replace("\n", newline), encoding)


def test_a_box_that_is_written_twice_is_solved_once(path):
    path.write_text(f"{HEAD}(assert (or (and (<= X_0 0) (<= Y_0 0))\n(and (<= X_0 0.0) (<= Y_1 0))))")
    [box] = read_vnnlib(path).boxes
    assert len(box.cases) == 2


EITHER = "(or (<= Y_0 0) (<= Y_1 0))"
BLOWN_UP = {
    "brackets": "(assert (and" + " ()" * 20_000 + "))",
    "comments": ";\n" * 40_000,
    "bounds": "(assert (<= X_0 1))" * 10_000,
    "cases of long conjunctions": f"(assert {EITHER})" * 8 + "(assert (<= Y_0 1))" * 200,
    "many expansions": "(assert (or" + f" (and {EITHER * 8})" * 50 + "))",
    "long fractions": "(assert (<= 0 (* Y_0" + " 1e-999 1e299 1e299 1e299 1e102" * 300 + ")))",
}


@pytest.mark.parametrize("body", BLOWN_UP.values(), ids=BLOWN_UP)
def test_all_work_counts_towards_one_limit(path, monkeypatch, body):
    monkeypatch.setattr(vnnlib, "Effort", lambda steps=None: Effort(30_000))
    path.write_text(f"{HEAD}{body}(assert (<= Y_0 Y_1))")
    with pytest.raises(InputError, match="steps to read"):
        read_vnnlib(path)


def test_an_images_bounds_fit_the_limit_with_a_minus_or_a_strict_sign(path, monkeypatch):
    inputs, long = 100, "0." + "3" * 40
    share = Effort().left * inputs // (3 * 224 * 224)
    monkeypatch.setattr(vnnlib, "Effort", lambda steps=share: Effort(steps))
    bounds = "(declare-const X_{0} Real)(assert (>= X_{0} (- {1})))(assert (< X_{0} (- 0.1)))"
    text = "".join(bounds.format(number, long) for number in range(inputs))
    path.write_text(f"{text}(declare-const Y_0 Real)(assert (<= Y_0 0))")
    [box] = read_vnnlib(path).boxes
    ends = [(Fraction(one.value), one.strict) for one in (box.limit(7, False), box.limit(7, True))]
    assert ends == [(-Fraction(long), False), (Fraction(-1, 10), True)]


def test_a_search_for_contradictions_that_blows_up_is_given_up(path, monkeypatch):
    monkeypatch.setattr(vnnlib, "SEARCH_STEPS", 20_000)
    declared = "".join(f"(declare-const Y_{at} Real)" for at in range(2, 12))
    sums = (
        " ".join(f"(* {(row + 3) ** (at + 2) % 23 - 11} Y_{at})" for at in range(12)) for row in range(20)
    )
    path.write_text(HEAD + declared + "".join(f"(assert (<= (+ {one}) 1))" for one in sums))
    assert len(read_vnnlib(path).boxes[0].cases[0]) == 20


def test_a_small_archive_of_a_huge_file_is_refused(path):
    packed = path.with_suffix(".vnnlib.gz")
    packed.write_bytes(gzip.compress(b" " * 2**22, 1) * 1000)
    with pytest.raises(InputError, match="64 MiB"):
        read_vnnlib(packed)
