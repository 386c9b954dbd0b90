"""Reads VNN-LIB 1.0. A file states the violation: the property holds if no input satisfies it."""

from __future__ import annotations

import gzip
import re
import zlib
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import product
from math import prod
from pathlib import Path

import numpy as np

from proofmark.components.errors import InputError
from proofmark.components.verification.formulas import (
    Constraint,
    Exact,
    Form,
    Limit,
    Malformed,
    alternatives,
    parse,
    satisfiable,
)

MOST_BYTES = 2**26
MOST_CASES = 100_000
_VARIABLE = re.compile(r"[XY]_(0|[1-9][0-9]{0,8})")


@dataclass
class Box:
    """One input box, and the cases that are violations on it."""

    limits: dict[tuple[int, bool], Limit]
    """The tightest limit on each input from above (True) and below (False), exactly as written."""
    cases: list[tuple[Constraint, ...]] = field(default_factory=list)

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The nearest float64 to each limit."""
        inputs = range(len(self.limits) // 2)
        lower, upper = (
            np.array([float(self.limits[at, above].value) for at in inputs]) for above in (False, True)
        )
        return lower, upper


@dataclass(frozen=True)
class Specification:
    path: Path
    digest: str
    """SHA-256 of the file."""
    inputs: int
    outputs: int
    shared: dict[tuple[int, bool], Limit]
    alternatives: dict[tuple[Limit, ...], list[tuple[Constraint, ...]]]
    """The cases of each box, by the limits that it adds to the shared ones."""
    notes: tuple[str, ...]

    @property
    def varying(self) -> int:
        """How many inputs vary in the first box."""
        return int(np.less(*self.box(next(iter(self.alternatives))).ends()).sum())

    def hull(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the smallest box around all boxes."""
        ends = np.array([self.box(limits).ends() for limits in self.alternatives])
        return ends[:, 0].min(0), ends[:, 1].max(0)

    def box(self, limits: tuple[Limit, ...]) -> Box:
        return Box(self.shared | _tightest(limits, self.shared), self.alternatives[limits])


def read_vnnlib(path: Path) -> Specification:
    """Read a plain or gzipped file. A malformed or vacuous one raises `InputError` with the line."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MB.")
        digest = sha256(path.read_bytes()).hexdigest()
        return _specification(path, digest, parse(content.decode("utf-8-sig", "replace")))
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    except Malformed as error:
        raise InputError(f"{path}, line {error.line}: {error.reason}.") from error


def _specification(path: Path, digest: str, commands: list[Form]) -> Specification:
    declared, fixed, choices = _assertions(commands)
    last = commands[-1].line if commands else 1
    inputs, outputs = (_count(declared, letter, last) for letter in "XY")
    shared = _tightest([atom for atom in fixed if isinstance(atom, Limit)], {})
    if reason := _emptiness(shared, shared):
        raise reason
    missing = {(at, above) for at in range(inputs) for above in (False, True)} - shared.keys()
    common = [atom for atom in fixed if isinstance(atom, Constraint)]
    boxes: dict[tuple[Limit, ...], list[tuple[Constraint, ...]]] = {}
    dropped: list[Malformed] = []
    for choice in product(*choices):
        atoms = [atom for conjunction in choice for atom in conjunction]
        limits = _tightest([atom for atom in atoms if isinstance(atom, Limit)], shared)
        case = (*common, *(atom for atom in atoms if isinstance(atom, Constraint)))
        for at, above in sorted(missing - limits.keys())[:1]:
            raise Malformed(declared[f"X_{at}"], f"X_{at} has no {'upper' if above else 'lower'} bound")
        if not any(name[0] == "Y" for constraint in case for name, _ in constraint.terms):
            raise Malformed(last, "the property is vacuous: a case asserts nothing about the outputs")
        if reason := _emptiness(limits, shared) or _contradiction(case):
            dropped.append(reason)
        else:
            boxes.setdefault(tuple(limits.values()), []).append(case)
    if not boxes:
        raise dropped[0]
    notes = (
        [f"{len(dropped)} cases can never hold; the first is at line {dropped[0].line}"] if dropped else []
    )
    return Specification(path, digest, inputs, outputs, shared, boxes, tuple(notes))


def _assertions(commands: list[Form]) -> tuple[dict[str, int], list, list]:
    """The line of each declaration, the atoms that always hold, and the assertions that leave a choice."""
    declared: dict[str, int] = {}
    fixed, choices = [], []
    for command in commands:
        match command:
            case ["declare-const", str(name), "Real"] | ["declare-fun", str(name), [], "Real"]:
                if not _VARIABLE.fullmatch(name) or name in declared:
                    raise Malformed(command.line, f"'{name}' must be a new variable named X_i or Y_j")
                declared[name] = command.line
            case ["assert", formula]:
                options = alternatives(formula, command.line, declared, MOST_CASES)
                if len(options) == 1:
                    fixed += options[0]
                    continue
                choices.append(options)
                if prod(map(len, choices)) > MOST_CASES:
                    raise Malformed(command.line, f"the property has more than {MOST_CASES:,} cases")
            case ["set-logic" | "set-info" | "set-option" | "check-sat" | "get-model" | "exit", *_]:
                pass
            case _:
                raise Malformed(command.line, "expected (declare-const NAME Real) or (assert FORMULA)")
    return declared, fixed, choices


def _count(declared: dict[str, int], letter: str, last_line: int) -> int:
    """How many inputs or outputs the file speaks of. Every input must be declared."""
    numbers = {int(name[2:]) for name in declared if name[0] == letter}
    if not numbers or (letter == "X" and len(numbers) <= max(numbers)):
        absent = next(number for number in range(len(numbers) + 1) if number not in numbers)
        raise Malformed(last_line, f"{letter}_{absent} is not declared")
    return max(numbers) + 1


def _rank(limit: Limit) -> tuple[Exact, bool]:
    return (limit.value, not limit.strict) if limit.above else (limit.value, limit.strict)


def _tightest(
    limits: list[Limit] | tuple[Limit, ...], known: dict[tuple[int, bool], Limit]
) -> dict[tuple[int, bool], Limit]:
    """The limits that are tighter than the known ones and than each other."""
    result: dict[tuple[int, bool], Limit] = {}
    for limit in limits:
        key = limit.input, limit.above
        rival = result.get(key) or known.get(key)
        if rival is None or (_rank(limit) < _rank(rival) if limit.above else _rank(limit) > _rank(rival)):
            result[key] = limit
    return result


def _emptiness(
    limits: dict[tuple[int, bool], Limit], known: dict[tuple[int, bool], Limit]
) -> Malformed | None:
    for (at, above), limit in limits.items():
        if other := limits.get((at, not above)) or known.get((at, not above)):
            low, high = (other, limit) if above else (limit, other)
            if low.value > high.value or (low.value == high.value and (low.strict or high.strict)):
                return Malformed(
                    max(low.line, high.line), f"the property is vacuous: no X_{at} meets its bounds"
                )
    return None


def _contradiction(case: tuple[Constraint, ...]) -> Malformed | None:
    if satisfiable(case):
        return None
    line = max(constraint.line for constraint in case)
    return Malformed(line, "the property is vacuous: its output conditions contradict each other")
