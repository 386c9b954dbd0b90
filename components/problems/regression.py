"""One or more values per sample, such as a forecast."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from proofmark.components.assessment.outputs import ERRORS, Part, parts_of
from proofmark.components.data.dataset import Dataset, Target
from proofmark.components.problems.depiction import Depiction
from proofmark.components.settings import ProblemKind

EVERY_OUTPUT = slice(None)
_FEW_OUTPUTS = 3
"""Up to this many, attacks push the outputs in every combination of up and down."""


@dataclass(frozen=True)
class Regression:
    kind: ClassVar[ProblemKind] = "regression"
    graded: ClassVar[bool] = True

    tolerance: float | None = None
    """The largest error that counts as correct. Without one, only an exact answer does."""
    targets: tuple[Target, ...] = ()
    """What each output is, if that is known."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("mae", "rmse") if self.tolerance is None else ("mae", "rmse", "accuracy")

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return tuple(parts_of(self.targets))

    def correct(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.margin(outputs, y) >= 0

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (self.tolerance or 0.0) - (outputs - y).abs().amax(1)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return mean_error(outputs, y, EVERY_OUTPUT, 2)

    attack_loss = loss

    def wide_parts(self, count: int) -> list[slice]:
        """The sets of several outputs whose mean error is reported."""
        parts = (EVERY_OUTPUT, *(part.outputs for part in self.parts))
        return [part for part in parts if len(range(count)[part]) > 1]

    def attack_losses(self, count: int) -> tuple[Callable[[Tensor, Tensor], Tensor], ...]:
        """What an attack climbs in turn, since each reported error has a worst input of its own."""
        outputs = range(count)
        sets = [outputs, *(outputs[part.outputs] for part in self.parts)]
        if self.tolerance is not None:  # It bounds every output on its own.
            sets += [outputs[one : one + 1] for one in outputs]
        pushes = (
            partial(_pushed, signs=signs) for each in dict.fromkeys(sets) for signs in _directions(each)
        )
        errors = product(self.wide_parts(count), (1, 2))
        return (*pushes, *(partial(mean_error, part=part, power=power) for part, power in errors))

    def columns(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        return {
            "target": y[:, 0].numpy(),
            "output": outputs[:, 0].numpy(),
            **self.errors(outputs, y),
            "correct": self.correct(outputs, y).numpy(),
        }

    def errors(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        return self.error_columns((outputs.double() - y).abs().nan_to_num(torch.inf, torch.inf).numpy())

    def error_columns(self, error: np.ndarray) -> dict[str, np.ndarray]:
        """From each output's absolute error: its mean and mean square, over all and over each part."""
        columns = {}
        for name, values in zip(ERRORS, (error, np.square(error)), strict=True):
            columns[name] = values.mean(1)
            columns |= {part.column(name): values[:, part.outputs].mean(1) for part in self.parts}
        return columns

    def depict(self, output: Tensor, y: Tensor, data: Dataset) -> tuple[Depiction, Depiction]:
        return self._depicted(output), self._depicted(y)

    def _depicted(self, values: Tensor) -> Depiction:
        caption = ", ".join(f"{value:.4g}" for value in values[:4]) + (", …" if len(values) > 4 else "")
        if not any(one.step for one in self.targets):
            return Depiction(caption)
        channels = tuple(dict.fromkeys(one.channel for one in self.targets))
        forecast = np.empty((len(channels), len(values) // len(channels)), np.float32)
        for one, value in zip(self.targets, values.tolist(), strict=True):
            forecast[channels.index(one.channel), one.step - 1] = value
        return Depiction(caption, forecast=forecast, channels=channels)


def mean_error(outputs: Tensor, y: Tensor, part: slice, power: int) -> Tensor:
    error = (outputs - y)[:, part]
    return (error.abs() if power == 1 else error.square()).mean(1)


Signs = tuple[tuple[slice, int], ...]


def _directions(outputs: range) -> list[Signs]:
    """Ways to push these outputs: each up or down if they are few, else all together."""
    few = len(outputs) <= _FEW_OUTPUTS
    parts = (
        [slice(one, one + 1) for one in outputs]
        if few
        else [slice(outputs.start, outputs.stop, outputs.step)]
    )
    return [tuple(zip(parts, signs, strict=True)) for signs in product((1, -1), repeat=len(parts))]


def _pushed(outputs: Tensor, y: Tensor, signs: Signs) -> Tensor:
    return torch.stack([sign * (outputs - y)[:, part].sum(1) for part, sign in signs]).sum(0)
