"""A model's raw outputs on a few samples, from which their meaning is worked out."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from proofmark.components.data.dataset import Dataset
from proofmark.components.errors import InputError, suggest
from proofmark.components.intake.layout import find_adapter
from proofmark.components.models.adapter import Adapter
from proofmark.components.models.agreement import same
from proofmark.components.models.guards import listed
from proofmark.components.models.model import Model
from proofmark.components.models.named import Head, HeadedConversion, Outputs, outputs_of
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import Source
from proofmark.components.problems.problem import Problem

_VALUES = 2**21


class Fitted(NamedTuple):
    model: Model
    head: Head
    data: Dataset
    """With targets in the terms of the model's outputs."""
    problem: Problem
    facts: dict[str, str]


@dataclass(frozen=True)
class Trial:
    source: Source
    settings: ModelSettings
    data: Dataset
    tolerance: float | None
    adapter: Adapter
    rows: np.ndarray
    x: Tensor
    outputs: list[Outputs]
    """Of each sample on its own."""

    @classmethod
    def of(cls, source: Source, settings: ModelSettings, data: Dataset, tolerance: float | None) -> Self:
        count = min(len(data), max(6, min(32, _VALUES // prod(data.shape))))
        rows = np.sort(np.random.default_rng(0).choice(len(data), count, replace=False))
        x = data.batch(rows).x
        adapter = find_adapter(source, settings, data, x, outputs_of)
        outputs = [outputs_of(source, adapter, one) for one in x.split(1)]
        return cls(source, settings, data, tolerance, adapter, rows, x, outputs)

    @property
    def names(self) -> tuple[str, ...]:
        """The model's classes, if it or the spec names them."""
        return self.settings.classes or self.source.signature.classes

    def choose(self, fitting: Iterable[str], customary: Iterable[str], what: str) -> str:
        """The output that holds `what`: the one that the spec names, that alone fits, or that is so called."""
        outputs, wanted, names = self.outputs[0], self.settings.output_name, list(fitting)
        if wanted and wanted not in outputs:
            raise InputError(f"The model has no output '{wanted}'. {suggest(wanted, outputs)}")
        names = [name for name in names if wanted in (None, name)]
        if not names:
            raise InputError(f"None of the model's outputs is {what}. They are {self.shapes}.")
        if len(names) > 1 and not (names := [name for name in customary if name in names]):
            raise InputError(f"The model's outputs are {self.shapes}. Name {what} in model.output_name.")
        return names[0]

    @property
    def shapes(self) -> str:
        return listed(f"{name} {tuple(values.shape)}" for name, values in self.outputs[0].items())

    def model(self, head: Head) -> Model:
        conversion, first = (
            HeadedConversion(self.source, self.adapter, head, self.x[:3]),
            head(self.outputs[0]),
        )
        return conversion.model(random=not all(same(conversion.scores(self.x[:1]), first) for _ in range(2)))
