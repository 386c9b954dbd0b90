"""The syntax of VNN-LIB: S-expressions of linear comparisons, read without rounding."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise, product
from math import prod
from typing import Any, NamedTuple

MOST_NESTING = 64
MOST_ATOMS = 2_000_000
_NUMBER = re.compile(r"[+-]?([0-9]{1,100}\.?[0-9]{0,400}|\.[0-9]{1,400})([eE][+-]?[0-9]{1,3})?")
_LARGEST = Decimal("1e300")

Exact = Decimal | Fraction
Sum = dict[str, Fraction]
"""Coefficients by variable. The constant has the empty name."""


class Malformed(Exception):
    def __init__(self, line: int, reason: str) -> None:
        self.line, self.reason = line, reason


class Form(list[Any]):
    """A bracketed list, and the line where it opens."""

    __slots__ = ("line",)
    line: int


class Limit(NamedTuple):
    """A bound on one input."""

    input: int
    above: bool
    value: Exact
    strict: bool
    line: int


class Constraint(NamedTuple):
    """The sum of the terms and the constant is at most zero, or below zero if strict."""

    terms: tuple[tuple[str, Fraction], ...]
    constant: Fraction
    strict: bool
    line: int

    def holds(self, values: Mapping[str, Any]) -> bool:
        """Exactly, for finite `values` of X and of Y."""
        total = sum(
            (factor * Fraction(float(values[name[0]][int(name[2:])])) for name, factor in self.terms),
            self.constant,
        )
        return total < 0 if self.strict else total <= 0


def parse(text: str) -> list[Form]:
    current, enclosing, line = Form(), list[Form](), 0
    spaced = text.replace("\r\n", "\n").replace("\r", "\n").replace("(", " ( ").replace(")", " ) ")
    for line, content in enumerate(spaced.split("\n"), 1):
        for token in content.partition(";")[0].split():
            if token == "(":
                enclosing.append(current)
                current = Form()
                current.line = line
                if len(enclosing) > MOST_NESTING:
                    raise Malformed(line, f"brackets are nested more than {MOST_NESTING} deep")
            elif not enclosing:
                raise Malformed(line, f"'{token[:40]}' stands outside any command")
            elif token == ")":
                enclosing[-1].append(current)
                current = enclosing.pop()
            else:
                current.append(token)
    if enclosing:
        raise Malformed((enclosing[1] if len(enclosing) > 1 else current).line, "a bracket is never closed")
    return current


def alternatives(
    formula: Any, line: int, declared: Container[str], most: int, negated: bool = False
) -> list[list]:
    """The formula as an `or` of `and`s of limits and constraints."""
    line = getattr(formula, "line", line)
    match formula:
        case ["<=" | ">=" as sign, str(name), str(number)] if (
            name[0] == "X" and not negated and name in declared and number[0] not in "XY"
        ):
            return [[Limit(int(name[2:]), sign == "<=", _number(number, line), False, line)]]
        case ["<=" | ">=" | "<" | ">" | "=" as sign, _, _, *_]:
            pairs = list(pairwise(_linear(side, line, declared) for side in formula[1:]))
            ordered = (pairs if sign[0] != ">" else []) + (
                [pair[::-1] for pair in pairs] if sign[0] != "<" else []
            )
            if negated:
                return [[_atom(high, low, "=" in sign, line)] for low, high in ordered]
            return [[_atom(low, high, "=" not in sign, line) for low, high in ordered]]
        case ["not", inner]:
            return alternatives(inner, line, declared, most, not negated)
        case ["=>", condition, consequence]:
            return alternatives(["or", ["not", condition], consequence], line, declared, most, negated)
        case ["and" | "or" as word, _, *_]:
            parts = [alternatives(part, line, declared, most, negated) for part in formula[1:]]
            return _joined(parts, (word == "and") != negated, most, line)
    raise Malformed(line, "expected a comparison (<=, >=, <, >, =), or and, or, not, =>")


def _joined(parts: list[list[list]], conjunction: bool, most: int, line: int) -> list[list]:
    count = prod(map(len, parts)) if conjunction else sum(map(len, parts))
    copies = [count // len(part) if conjunction else 1 for part in parts]
    if (
        count > most
        or sum(times * sum(map(len, part)) for times, part in zip(copies, parts, strict=True)) > MOST_ATOMS
    ):
        raise Malformed(line, f"the property has more than {most:,} cases or {MOST_ATOMS:,} comparisons")
    if conjunction:
        return [[atom for option in choice for atom in option] for choice in product(*parts)]
    return [option for part in parts for option in part]


def _number(token: str, line: int) -> Decimal:
    if not _NUMBER.fullmatch(token):
        raise Malformed(line, f"'{token[:40]}' is neither a number nor a declared variable")
    if not -_LARGEST < (value := Decimal(token)) < _LARGEST:
        raise Malformed(line, f"{token[:40]} is too large")
    return value


def _linear(term: Any, line: int, declared: Container[str]) -> Sum:
    if isinstance(term, str):
        return {term: Fraction(1)} if term in declared else {"": Fraction(_number(term, line))}
    if len(term) < 2 or term[0] not in ("+", "-", "*", "/"):
        raise Malformed(term.line, "expected a variable, a number, or +, -, *, /")
    operator, (result, *rest) = term[0], [_linear(part, term.line, declared) for part in term[1:]]
    if operator == "-" and not rest:
        return _scaled(result, Fraction(-1))
    for other in rest:
        if operator == "*" and set(result) == {""}:
            result, other = other, result
        if operator in "+-":
            result = _added(result, other, 1 if operator == "+" else -1)
        elif set(other) != {""} or (operator == "/" and other[""] == 0):
            raise Malformed(term.line, "only linear terms are allowed")
        else:
            result = _scaled(result, other[""] if operator == "*" else 1 / other[""])
        if any(abs(value) > _LARGEST or value.denominator.bit_length() > 10_000 for value in result.values()):
            raise Malformed(term.line, "a number grows too large")
    return result


def _scaled(total: Sum, factor: Fraction) -> Sum:
    return {name: value * factor for name, value in total.items()}


def _added(total: Sum, other: Sum, sign: int) -> Sum:
    return total | {name: total.get(name, 0) + sign * value for name, value in other.items()}


def _atom(low: Sum, high: Sum, strict: bool, line: int) -> Limit | Constraint:
    difference = _added(low, high, -1)
    constant = difference.pop("", Fraction(0))
    terms = tuple(sorted((name, factor) for name, factor in difference.items() if factor))
    if len(terms) != 1 or terms[0][0][0] != "X":
        return Constraint(terms, constant, strict, line)
    [(name, factor)] = terms
    if abs(constant / factor) > _LARGEST:
        raise Malformed(line, "a number grows too large")
    return Limit(int(name[2:]), factor > 0, -constant / factor, strict, line)


def satisfiable(case: tuple[Constraint, ...]) -> bool:
    """Whether any values meet all constraints, by exact Fourier-Motzkin elimination. Yes if that grows too large."""
    rows = [(dict(constraint.terms) | {"": constraint.constant}, constraint.strict) for constraint in case]
    while len(rows) < 2000:
        signs = Counter(
            (name, factor > 0) for row, _ in rows for name, factor in row.items() if name and factor
        )
        if not signs:
            return all(row[""] < 0 if strict else row[""] <= 0 for row, strict in rows)
        if one_sided := {name for name, positive in signs if (name, not positive) not in signs}:
            rows = [
                (row, strict) for row, strict in rows if not any(row[name] for name in one_sided & row.keys())
            ]
            continue
        name = min((name for name, _ in signs), key=lambda name: signs[name, True] * signs[name, False])
        if signs[name, True] * signs[name, False] > 2000:
            break
        unit = [(_scaled(row, 1 / abs(row[name])), strict) for row, strict in rows if row.get(name)]
        rows = [(row, strict) for row, strict in rows if not row.get(name)]
        rows += [(_added(a, b, 1), s or t) for (a, s), (b, t) in product(unit, unit) if a[name] > 0 > b[name]]
    return True
