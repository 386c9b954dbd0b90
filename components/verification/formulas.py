"""Formulas over linear comparisons, expanded into cases without rounding."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import chain, pairwise, product
from typing import Any, NamedTuple

from proofmark.components.verification.expressions import Effort, Malformed

MOST_CASES = 100_000
_NUMBER = re.compile(r"[+-]?([0-9]{1,100}(\.[0-9]{0,400})?|\.[0-9]{1,400})([eE][+-]?[0-9]{1,3})?")
_LARGEST_BITS, _LONGEST_BITS = 997, 10_000
"""Of a number's whole part, which is about 10³⁰⁰, and of its denominator."""
_SMALLEST_BITS = -332
"""About 10⁻¹⁰⁰. The verifier takes factors as float64, where a far smaller one would drop its term."""

Exact = Decimal | Fraction
Sum = dict[str, Fraction]
"""Factors by variable. The constant has the empty name."""


class Limit(NamedTuple):
    """A bound on one input."""

    input: int
    above: bool
    value: Exact
    strict: bool
    place: int


class Constraint(NamedTuple):
    """The sum of the terms and the constant is at most zero, or below zero if strict."""

    terms: tuple[tuple[str, Fraction], ...]
    constant: Fraction
    strict: bool
    place: int

    @property
    def on_outputs(self) -> bool:
        return any(name[0] == "Y" for name, _ in self.terms)

    def holds(self, values: Mapping[str, Any]) -> bool:
        """Exactly, for finite `values` of X and of Y."""
        total = sum(
            (factor * Fraction(float(values[name[0]][int(name[2:])])) for name, factor in self.terms),
            self.constant,
        )
        return total < 0 if self.strict else total <= 0


Case = tuple[Constraint, ...]
Alternatives = list[list[Any]]
"""An `or` of `and`s of limits and constraints."""


def steps_for(number: Fraction) -> int:
    """The effort of an exact sum or product of this size."""
    return 4 + (number.numerator.bit_length() + number.denominator.bit_length()) // 64


@dataclass(frozen=True)
class Expander:
    declared: Container[str]
    effort: Effort

    def alternatives(self, formula: Any, place: int, negated: bool = False) -> Alternatives:
        place = getattr(formula, "place", place)
        match formula:
            case ["<=" | ">=" | "<" | ">" as sign, str(name), (str(word) | ["-", str(word)]) as side] if (
                name[0] == "X" and not negated and name in self.declared and word[0] not in "XY"
            ):  # An image has two of these for each input, so they take few steps.
                number = _number(word, place)
                value = number if side == word else number.copy_negate()  # A minus sign would round it.
                return [[Limit(int(name[2:]), sign[0] == "<", value, "=" not in sign, place)]]
            case ["<=" | ">=" | "<" | ">" | "=" as sign, _, _, *_]:
                pairs = list(pairwise(self._linear(side, place) for side in formula[1:]))
                ordered = pairs * (sign[0] != ">") + [pair[::-1] for pair in pairs] * (sign[0] != "<")
                if negated:
                    return [[self._atom(high, low, "=" in sign, place)] for low, high in ordered]
                return [[self._atom(low, high, "=" not in sign, place) for low, high in ordered]]
            case ["not", inner]:
                return self.alternatives(inner, place, not negated)
            case ["=>", condition, consequence]:
                return self.alternatives(["or", ["not", condition], consequence], place, negated)
            case ["and" | "or" as word, _, *_]:
                parts = [self.alternatives(part, place, negated) for part in formula[1:]]
                return (self.all_of if (word == "and") != negated else self._any_of)(parts, place)
        raise Malformed(place, "expected a comparison (<=, >=, <, >, =), or and, or, not, =>")

    def all_of(self, parts: list[Alternatives], place: int) -> Alternatives:
        count = 1
        for part in parts:
            count = _within_limit(count * len(part), place)
        self.effort.spend(sum(count // len(part) * sum(map(len, part)) for part in parts), place)
        return [list(chain(*choice)) for choice in product(*parts)]

    def _any_of(self, parts: list[Alternatives], place: int) -> Alternatives:
        self.effort.spend(_within_limit(sum(map(len, parts)), place), place)
        return list(chain(*parts))

    def _linear(self, term: Any, place: int) -> Sum:
        match term:
            case str(word):
                self.effort.spend(3, place)
                return {word: Fraction(1)} if word in self.declared else {"": Fraction(_number(word, place))}
            case ["-", inner]:
                return self._add({}, self._linear(inner, term.place), -1, term.place)
            case ["+" | "-" as sign, first, *rest]:
                total, factor = self._linear(first, term.place), 1 if sign == "+" else -1
                for part in rest:
                    self._add(total, self._linear(part, term.place), factor, term.place)
                return total
            case ["*", _, *_] | ["/", _, _, *_]:
                return self._product(term)
        raise Malformed(term.place, "expected a variable, a number, or +, -, *, /")

    def _product(self, term: Any) -> Sum:
        divides, result = term[0] == "/", self._linear(term[1], term.place)
        for part in term[2:]:
            other = self._linear(part, term.place)
            if not divides and result.keys() == {""}:
                result, other = other, result
            if other.keys() != {""}:
                raise Malformed(term.place, "only linear terms are allowed")
            if divides and not other[""]:
                raise Malformed(term.place, "it divides by zero")
            result = self._add({}, result, 1 / other[""] if divides else other[""], term.place)
        return result

    def _add(self, total: Sum, other: Sum, factor: Fraction | int, place: int) -> Sum:
        """total + factor × other, in place."""
        for name, value in other.items():
            value = value if factor == 1 else factor * value
            total[name] = value = total[name] + value if name in total else value
            self.effort.spend(steps_for(value), place)
            if _bits(value) > _LARGEST_BITS or value.denominator.bit_length() > _LONGEST_BITS:
                raise Malformed(place, "a number grows too large")
        return total

    def _atom(self, low: Sum, high: Sum, strict: bool, place: int) -> Limit | Constraint:
        self.effort.spend(8 + len(low), place)
        difference = self._add(dict(low), high, -1, place)
        constant = difference.pop("", Fraction(0))
        terms = tuple(sorted((name, factor) for name, factor in difference.items() if factor))
        if any(_bits(factor) < _SMALLEST_BITS for _, factor in terms):
            raise Malformed(place, "a variable's factor is too close to zero")
        if len(terms) != 1 or terms[0][0][0] != "X":
            return Constraint(terms, constant, strict, place)
        [(name, factor)] = terms
        [value] = self._add({}, {"": constant}, -1 / factor, place).values()
        return Limit(int(name[2:]), factor > 0, value, strict, place)


def _within_limit(cases: int, place: int) -> int:
    if cases > MOST_CASES:
        raise Malformed(place, f"the property has more than {MOST_CASES:,} cases")
    return cases


def _bits(number: Fraction) -> int:
    """Its binary logarithm, to within one."""
    return number.numerator.bit_length() - number.denominator.bit_length()


def _number(word: str, place: int) -> Decimal:
    if not _NUMBER.fullmatch(word):
        raise Malformed(place, f"{word[:40]!r} is neither a number nor a declared variable")
    if (value := Decimal(word)).adjusted() >= 300:
        raise Malformed(place, f"{word[:40]} is too large")
    return value
