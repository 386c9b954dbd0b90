"""The property around one sample: its region, what must hold there, and both as VNN-LIB."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch

from proofmark.components.settings import PLAIN_PROBLEMS, ProblemKind
from proofmark.components.threat import Domain, Threat

BYTES_PER_INPUT = 115
"""Of a VNN-LIB file: a declaration and two bounds."""
_TENSORS = ("lower", "upper", "scale", "grid")


def save_domain(domain: Domain, path: Path) -> None:
    np.savez(path, allow_pickle=False, **_arrays(domain))


def open_domain(path: Path) -> Domain:
    with np.load(path) as file:
        values = {name: file[name] for name in _TENSORS if name in file}
        groups = tuple(tuple(file[name].tolist()) for name in file if name.startswith("one_hot_"))
    parts: dict = {name: torch.from_numpy(one) if one.ndim else float(one) for name, one in values.items()}
    return Domain(**parts, one_hot=groups)


def _arrays(domain: Domain) -> dict[str, np.ndarray]:
    present = {name: part for name in _TENSORS if (part := getattr(domain, name)) is not None}
    arrays = {name: torch.as_tensor(part, dtype=torch.float64).numpy() for name, part in present.items()}
    return arrays | {f"one_hot_{at}": np.array(group, "<i8") for at, group in enumerate(domain.one_hot)}


@dataclass(frozen=True)
class Surroundings:
    """What the properties of one budget share. `x` is one sample, and `y` its class or target values."""

    threat: Threat
    outputs: int
    problem: ProblemKind
    tolerance: float | None

    @cached_property
    def scales(self) -> tuple[float, float]:
        """The least and the most that one unit of the budget lets a value change."""
        scale = self.threat.domain.scale
        return (1.0, 1.0) if scale is None else (float(scale.min()), float(scale.max()))

    @property
    def states_nothing(self) -> bool:
        return self.problem == "regression" and self.tolerance is None

    @property
    def obstacle(self) -> str | None:
        """Why VNN-LIB cannot state these properties."""
        if self.states_nothing:
            return "Without a tolerance there is no property. samples.parquet has the proven bounds on the error."
        if self.problem not in PLAIN_PROBLEMS:
            return f"No VNN-LIB file is written for {self.problem}."
        if self.threat.norm != "linf":
            return f"VNN-LIB cannot state an {self.threat.norm.upper()} ball, so there is no property file."
        return None

    @property
    def caveat(self) -> str | None:
        if self.threat.domain.grid is None:
            return None
        return "The file treats whole-number values as continuous, so a counterexample to it may be no valid input."

    def condition(self, y: np.ndarray) -> str:
        if self.problem not in PLAIN_PROBLEMS:
            return "the answer counts as correct"
        if self.problem == "classification":
            return f"Y_{int(y)} is the largest output"
        if self.tolerance is None:
            return "none"
        return (
            f"each output is within {self.tolerance:g} of {', '.join(f'{value:g}' for value in y.tolist())}"
        )

    def hash(self, x: np.ndarray, y: np.ndarray) -> str:
        return sha256(self._shared + x.astype("<f4").tobytes() + y.astype("<f8").tobytes()).hexdigest()

    @cached_property
    def _shared(self) -> bytes:
        digest = sha256(repr((self.threat.norm, float(self.threat.eps), self.tolerance)).encode())
        for name, values in _arrays(self.threat.domain).items():
            digest.update(name.encode() + values.tobytes())
        return digest.digest()

    def vnnlib(self, x: np.ndarray, y: np.ndarray) -> bytes:
        """The box, and the negation of what must hold."""
        lower, upper = (
            map(_number, end.flatten().tolist()) for end in self.threat.box(torch.tensor(x)[None])
        )
        lines = [
            f"; Holds if unsat: {self.condition(y)} within {self.threat.eps!r} of the sample.",
            *(f"(declare-const X_{at} Real)" for at in range(x.size)),
            *(f"(declare-const Y_{at} Real)" for at in range(self.outputs)),
            *(
                f"(assert (>= X_{at} {low}))\n(assert (<= X_{at} {high}))"
                for at, (low, high) in enumerate(zip(lower, upper, strict=True))
            ),
        ]
        cases = self._violations(y)
        either = "(or\n" + "".join(f"  (and {case})\n" for case in cases) + ")"
        return "\n".join([*lines, f"(assert {cases[0] if len(cases) == 1 else either})\n"]).encode()

    def _violations(self, y: np.ndarray) -> list[str]:
        if self.problem == "classification":
            return [f"(>= Y_{other} Y_{int(y)})" for other in range(self.outputs) if other != y]
        assert self.tolerance is not None
        return [
            f"({sign} Y_{at} {_number(target + side * self.tolerance)})"
            for at, target in enumerate(y.tolist())
            for sign, side in ((">=", 1), ("<=", -1))
        ]


def _number(value: float) -> str:
    """The shortest digits that give this float64, without the exponent that SMT-LIB lacks."""
    text = repr(value)
    return np.format_float_positional(value, trim="0") if "e" in text else text
