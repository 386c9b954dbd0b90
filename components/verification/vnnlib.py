"""Reads VNN-LIB 1.0. A file states the violation: the property holds if no input satisfies it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from hashlib import sha256
from pathlib import Path

import numpy as np

from proofmark.components.errors import InputError
from proofmark.components.text_files import read_text
from proofmark.components.verification.contradictions import SEARCH_STEPS, contradictory
from proofmark.components.verification.expressions import Effort, Form, Malformed, next_form
from proofmark.components.verification.formulas import Alternatives, Case, Constraint, Exact, Expander, Limit
from proofmark.components.verification.specification import Box, Limits, Specification, with_ends

MOST_BYTES = 2**26
MOST_CONSTRAINTS = 10_000
"""In one case. Each becomes an output of the network that is verified."""
_INDEX = "(0|[1-9][0-9]{0,8})"
_VARIABLE = re.compile(f"[XY]_{_INDEX}")
_PLAIN = re.compile(
    rf"\s*()(?:\(assert \(([<>])= (X_{_INDEX}) (-?[0-9]{{1,99}}(?:\.[0-9]{{0,99}})?(?:e[+-]?[0-9]{{1,2}})?)\)\)"
    rf"|\(declare-const (X_{_INDEX}) Real\))"
)
"""An input's bound or declaration in the usual spelling, which is nearly all of an image's file."""
_PLAIN_STEPS = 5


def read_vnnlib(path: Path) -> Specification:
    """Read a plain or gzipped file. A malformed or vacuous one raises `InputError` with the line."""
    text, stored = read_text(path, MOST_BYTES, "replace")
    try:
        return _Reader(text).specification(path, sha256(stored).hexdigest())
    except Malformed as error:
        raise InputError(f"{path}, line {_line(text, error.place)}: {error.reason}.") from None


def _line(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._effort, self._search = text, Effort(), Effort(SEARCH_STEPS)
        self._declared: dict[str, int] = {}
        """The place of each declaration."""
        self._expander = Expander(self._declared, self._effort)
        self._limits: list[Limit] = []
        """Those that hold in every case."""
        self._rest: list[Alternatives] = []
        self._asked = False
        """Whether the file has put its question, after which it may assert no more."""
        self._last = 0

    def specification(self, path: Path, digest: str) -> Specification:
        place = 0
        while True:
            command, place = next_form(self._text, self._take_plain(place), self._effort)
            if command is None:
                break
            self._take(command)
        inputs, outputs = map(self._count, "XY")
        boxes, dropped = self._boxes(inputs)
        if not boxes:
            raise dropped[0]
        notes = (
            f"{len(dropped)} cases can never hold; the first is at line {_line(self._text, first.place)}"
            for first in dropped[:1]
        )
        return Specification(path, digest, inputs, outputs, boxes, tuple(notes))

    def _take_plain(self, place: int) -> int:
        """Does what `_take` would, several times more quickly. Gives the place of the first other command."""
        text, declared, limits = self._text, self._declared, self._limits
        while not self._asked and (plain := _PLAIN.match(text, place)):
            _, sign, name, number, value, new, _ = plain.groups()
            if name in declared:
                limits.append(Limit(int(number), sign == "<", Decimal(value), False, plain.start(1)))
            elif new and new not in declared:
                declared[new] = plain.start(1)
            else:
                break
            self._last = place = plain.end()
            self._effort.spend(_PLAIN_STEPS, place)
        return place

    def _take(self, command: Form) -> None:
        self._last = command.place
        match command:
            case ["declare-const", str(name), "Real"] | ["declare-fun", str(name), [], "Real"]:
                if not _VARIABLE.fullmatch(name) or name in self._declared:
                    raise Malformed(command.place, f"{name[:40]!r} must be a new variable named X_i or Y_j")
                self._declared[name] = command.place
            case ["assert", formula]:
                if self._asked:
                    raise Malformed(command.place, "nothing may be asserted after check-sat or exit")
                options = self._expander.alternatives(formula, command.place)
                if len(options) == 1:
                    limits, constraints = _sorted_out(options[0])
                    self._limits += limits
                    options = [list(constraints)] if constraints else []
                self._rest += [options] if options else []
            case ["check-sat" | "get-model" | "exit"]:
                self._asked = True
            case ["set-logic" | "set-info" | "set-option", *words] if all(isinstance(w, str) for w in words):
                pass
            case _:
                raise Malformed(command.place, "expected (declare-const NAME Real) or (assert FORMULA)")

    def _count(self, letter: str) -> int:
        """How many inputs or outputs the file speaks of. Every input must be declared."""
        numbers = {int(name[2:]) for name in self._declared if name[0] == letter}
        if not numbers or (letter == "X" and len(numbers) <= max(numbers)):
            absent = next(number for number in range(len(numbers) + 1) if number not in numbers)
            raise Malformed(self._last, f"{letter}_{absent} is not declared")
        return max(numbers) + 1

    def _boxes(self, inputs: int) -> tuple[list[Box], list[Malformed]]:
        """Also gives why each of the other cases can never hold."""
        shared = _tightest(self._limits, {})
        ends = with_ends(np.full((2, inputs), np.nan), shared)
        narrow = [(number, True) for number in np.flatnonzero(ends[0] >= ends[1]).tolist()]
        if reason := _emptiness({key: shared[key] for key in narrow}, shared):
            raise reason
        missing = [(number, bool(above)) for number, above in np.argwhere(np.isnan(ends.T)).tolist()]
        boxes: dict[frozenset, Box] = {}
        dropped = []
        for atoms in self._expander.all_of(self._rest, self._last):
            self._effort.spend(8 + 2 * len(atoms), self._last)
            limits, case = _sorted_out(atoms)
            box = Box(shared, ends, _tightest(limits, shared), [])
            self._require_whole(box, case, missing)
            if reason := _emptiness(box.own, shared) or self._contradiction(box, case):
                dropped.append(reason)
                continue
            if (key := frozenset(limit[:4] for limit in box.own.values())) not in boxes:
                self._effort.spend(inputs if boxes else 0, self._last)
            boxes.setdefault(key, box).cases.append(case)
        return list(boxes.values()), dropped

    def _require_whole(self, box: Box, case: Case, missing: list[tuple[int, bool]]) -> None:
        for number, above in missing:
            if (number, above) not in box.own:
                side = "upper" if above else "lower"
                raise Malformed(self._declared[f"X_{number}"], f"X_{number} has no {side} bound")
        if len(case) > MOST_CONSTRAINTS:
            reason = f"a case has more than {MOST_CONSTRAINTS:,} comparisons beside the bounds of its inputs"
            raise Malformed(case[-1].place, reason)
        self._effort.spend(sum(len(row.terms) for row in case), self._last)
        if not any(row.on_outputs for row in case):
            raise Malformed(self._last, "the property is vacuous: a case asserts nothing about the outputs")

    def _contradiction(self, box: Box, case: Case) -> Malformed | None:
        if self._search.left <= 0:
            return None
        names = dict.fromkeys(name for row in case for name, _ in row.terms if name[0] == "X")
        walls = (_wall(name, box.limit(int(name[2:]), above)) for name in names for above in (False, True))
        if not contradictory((*case, *walls), self._search):
            return None
        place = max(row.place for row in case)
        return Malformed(place, "the property is vacuous: its conditions contradict each other")


def _sorted_out(atoms: list[Limit | Constraint]) -> tuple[list[Limit], Case]:
    limits = [atom for atom in atoms if isinstance(atom, Limit)]
    return limits, tuple(atom for atom in atoms if isinstance(atom, Constraint))


def _wall(name: str, limit: Limit) -> Constraint:
    sign = Fraction(1 if limit.above else -1)
    return Constraint(((name, sign),), -sign * Fraction(limit.value), limit.strict, limit.place)


def _rank(limit: Limit) -> tuple[Exact, bool]:
    return (limit.value, not limit.strict) if limit.above else (limit.value, limit.strict)


def _tightest(limits: Iterable[Limit], known: Limits) -> Limits:
    """The limits that are tighter than the known ones and than each other."""
    result: Limits = {}
    for limit in limits:
        key = limit[:2]
        rival = result.get(key) or known.get(key)
        if rival is None or (_rank(limit) < _rank(rival) if limit.above else _rank(limit) > _rank(rival)):
            result[key] = limit
    return result


def _emptiness(limits: Limits, known: Limits) -> Malformed | None:
    for (number, above), limit in limits.items():
        other = limits.get((number, not above)) or known[number, not above]
        low, high = (other, limit) if above else (limit, other)
        if low.value > high.value or (low.value == high.value and (low.strict or high.strict)):
            place = max(low.place, high.place)
            return Malformed(place, f"the property is vacuous: no X_{number} meets its bounds")
    return None
