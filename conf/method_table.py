"""docs/methods.md, from the registry: `python -m proofmark.conf.method_table docs/methods.md`."""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from proofmark.components.assessment.metric import Metric
from proofmark.components.attacks.attack import Attack
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import Method
from proofmark.components.settings import ANY_DATA, ANY_PROBLEM, PLAIN_PROBLEMS
from proofmark.components.studies.study import Study
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.verifier import Verifier

FORMATS = ("ONNX", "PyTorch", "Keras", "NNet", "function")
FAMILIES: dict[str, type[Method]] = {
    "Attacks": Attack,
    "Perturbations": Perturbation,
    "Verifiers": Verifier,
    "Studies": Study,
    "Trainers": Trainer,
    "Architectures": Architecture,
    "Metrics": Metric,
}
_READ_NO_MODEL = (Architecture, Metric)
_INTRODUCTION = """\
# Methods

Which method runs on which model format, kind of data and problem. A "yes" means that the method runs with that
column, and a test runs each one. `proofmark check SPEC` tells what runs on your own model and data together.

- PyTorch includes the models that are opened by name. A function is a Python callable, which gives only scores.
- [Some ONNX files](models.md#formats) give only scores too, and so does every model of text.
- A verifier also needs to know the model's [operators](verify.md). Trainers' formats are those they can start from.

This page is made from the method registry by `python -m proofmark.conf.method_table docs/methods.md`.
"""


class Setup(NamedTuple):
    format: str
    data: str
    problem: str

    @property
    def exists(self) -> bool:
        if self.data == "text":
            return self.format not in ("Keras", "NNet") and self.problem in PLAIN_PROBLEMS
        return self.data == "image" or self.problem not in ("segmentation", "detection")

    def suits(self, method: type[Method]) -> bool:
        needs, only_scores = method.needs, self.format == "function" or self.data == "text"
        has_access = needs.access == "scores" or not only_scores
        return self.exists and has_access and self.data in needs.data and self.problem in needs.problems


def built_in(family: type[Method]) -> dict[str, type[Method]]:
    """Without a user's plugins."""
    return {
        name: each for name, each in family.registered().items() if each.__module__.startswith("proofmark.")
    }


def columns_of(method: type[Method]) -> tuple[str, ...]:
    return (*(() if issubclass(method, _READ_NO_MODEL) else FORMATS), *ANY_DATA, *ANY_PROBLEM)


def setups_for(method: type[Method]) -> list[Setup]:
    return [
        setup for setup in map(Setup._make, product(FORMATS, ANY_DATA, ANY_PROBLEM)) if setup.suits(method)
    ]


def yes_cells(method: type[Method]) -> set[str]:
    return {column for setup in setups_for(method) for column in setup} & set(columns_of(method))


def method_table() -> str:
    return _INTRODUCTION + "".join(
        f"\n## {title}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in _rows(family))
        for title, family in FAMILIES.items()
    )


def _rows(family: type[Method]) -> Iterator[list[str]]:
    columns = columns_of(family)
    yield ["Method", *columns]
    yield ["---"] * (1 + len(columns))
    for name, method in built_in(family).items():
        cells = yes_cells(method)
        yield [f"`{name}`", *("yes" if column in cells else "–" for column in columns)]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(method_table(), encoding="utf-8")
