"""docs/methods.md, from the registry: `python -m proofmark.conf.method_table docs/methods.md`."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from proofmark.components.assessment.metric import Metric
from proofmark.components.attacks.attack import Attack
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.plugins import is_users
from proofmark.components.registry import Method
from proofmark.components.settings import ANY_DATA, ANY_PROBLEM, PLAIN_PROBLEMS
from proofmark.components.studies.study import Study
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.verifier import Verifier

FORMATS = ("ONNX", "PyTorch", "Keras", "NNet", "function")
FAMILIES: dict[str, type[Method]] = {
    "[Attacks](attacks.md)": Attack,
    "[Perturbations](perturbations.md)": Perturbation,
    "[Verifiers](verify.md#methods)": Verifier,
    "[Studies](studies.md)": Study,
    "[Trainers](improve.md#methods)": Trainer,
    "[Architectures](improve.md#architectures)": Architecture,
    "[Metrics](metrics.md)": Metric,
}
_COLUMNS: dict[str, tuple[str, ...]] = {"Formats": FORMATS, "Data": ANY_DATA, "Problems": ANY_PROBLEM}
_READ_NO_MODEL = (Architecture, Metric)
_INTRODUCTION = """\
# Methods

Which method runs on which model format, kind of data and problem. A test runs each method with each entry of its row.
`proofmark check SPEC` tells what runs on your own model and data together.

| Column | "all" stands for |
|---|---|
{legend}

- PyTorch includes the models that are opened by name. A function is a Python callable, which gives only scores.
- [Some ONNX files](models.md#formats) give only scores too, and so does every model of text.
- A verifier also needs to know the model's [operators](verify.md#operators). Trainers' formats are those they can
  start from.

`make generated` writes this page from the method registry.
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
    return {name: method for name, method in family.registered().items() if not is_users(method)}


def setups_for(method: type[Method]) -> list[Setup]:
    return [
        setup for setup in map(Setup._make, product(FORMATS, ANY_DATA, ANY_PROBLEM)) if setup.suits(method)
    ]


def yes_cells(method: type[Method]) -> set[str]:
    """The formats, kinds of data and problems that the page claims for it."""
    claimed = {entry for setup in setups_for(method) for entry in setup}
    return claimed & set().union(*_columns_of(method).values())


def method_table() -> str:
    legend = "\n".join(_line([title, ", ".join(entries)]) for title, entries in _COLUMNS.items())
    tables = (f"\n## {title}\n\n" + "\n".join(_table(family)) + "\n" for title, family in FAMILIES.items())
    return _INTRODUCTION.format(legend=legend) + "".join(tables)


def _columns_of(method: type[Method]) -> dict[str, tuple[str, ...]]:
    reads_model = not issubclass(method, _READ_NO_MODEL)
    return {title: entries for title, entries in _COLUMNS.items() if reads_model or title != "Formats"}


def _table(family: type[Method]) -> Iterator[str]:
    """Methods that run on the same things share a row."""
    columns, rows = _columns_of(family), defaultdict(list)
    for name, method in built_in(family).items():
        claimed = yes_cells(method)
        rows[tuple(_among(entries, claimed) for entries in columns.values())].append(f"`{name}`")
    yield _line(["Methods", *columns])
    yield "|" + "---|" * (1 + len(columns))
    yield from (_line([", ".join(names), *cells]) for cells, names in rows.items())


def _among(entries: tuple[str, ...], claimed: set[str]) -> str:
    return "all" if claimed.issuperset(entries) else ", ".join(one for one in entries if one in claimed)


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(method_table(), encoding="utf-8")
