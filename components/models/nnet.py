"""The NNet text format: a dense ReLU network, with the scaling of its inputs and outputs."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from onnx import ModelProto

from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed, refuse_past
from proofmark.components.models.onnx_edits import Step, graph_of
from proofmark.components.models.onnx_source import OnnxSource, operators_of
from proofmark.components.models.source import Signature, Source
from proofmark.components.text_files import read_text

Units = Literal["physical", "normalised"]
NNET_BYTES, NNET_LAYERS, NNET_NEURONS = 2**26, 1000, 100_000
_LINE = re.compile(r"^(?![^\S\n]*(?://|$)).+", re.MULTILINE)
"""Neither blank nor a comment."""


@dataclass(frozen=True)
class _Network:
    layers: list[tuple[np.ndarray, np.ndarray]]
    lowest: np.ndarray
    highest: np.ndarray
    means: np.ndarray
    """One for each input, then one for all outputs. `ranges` likewise."""
    ranges: np.ndarray

    def graph(self, units: Units) -> ModelProto:
        steps: list[tuple[str, np.ndarray | None]] = []
        for weights, bias in self.layers:
            steps += [("MatMul", weights.T), ("Add", bias), ("Relu", None)]
        steps.pop()
        if units == "physical":
            clip = [("Max", self.lowest), ("Min", self.highest)]
            scale = [("Sub", self.means[:-1]), ("Div", self.ranges[:-1])]
            steps = [*clip, *scale, *steps, ("Mul", self.ranges[-1:]), ("Add", self.means[-1:])]
        chain: list[Step] = [(operator, constant, {}) for operator, constant in steps]
        return graph_of(chain, len(self.lowest), len(self.layers[-1][1]))

    def meets(self, lower: np.ndarray, upper: np.ndarray, units: Units) -> bool:
        """Whether a box, read in these units, reaches into the inputs that the file allows."""
        ranges = self.ranges[:-1].astype(float)
        if units == "normalised":
            lower, upper = (end * ranges + self.means[:-1] for end in (lower, upper))
        slack = 1e-4 * ranges
        return bool(((upper >= self.lowest - slack) & (lower <= self.highest + slack)).all())


class NNetSource(OnnxSource):
    """Until its units are settled, it takes normalised values, as the ONNX twins of NNet files do."""

    def __init__(self, network: _Network, path: Path, units: Units | None) -> None:
        proto = network.graph(units or "normalised")
        signature = Signature(operators=operators_of(proto))
        super().__init__(proto, f"NNet, in {units or 'normalised'} units", (path,), signature)
        self._network, self._units = network, units

    def taking(self, lower: np.ndarray, upper: np.ndarray) -> Source:
        if self._units or lower.size != len(self._network.lowest):
            return self
        choices: tuple[Units, ...] = ("physical", "normalised")
        fitting = [units for units in choices if self._network.meets(lower.ravel(), upper.ravel(), units)]
        if len(fitting) != 1:
            raise InputError(
                f"The inputs do not tell whether the scaling in {self.files[0]} is still to be applied. "
                "Set model.nnet_units to physical if it is, or to normalised if they are already scaled."
            )
        return NNetSource(self._network, self.files[0], fitting[0])


def open_nnet(path: Path, units: Units | None) -> Source:
    with blamed(f"{path} is not a readable NNet file"):
        network = _parse(_Rows(read_text(path, NNET_BYTES, "replace")[0]))
    unscaled = not network.means.any() and (network.ranges == 1).all()
    return NNetSource(network, path, units or ("physical" if unscaled else None))


class _Rows:
    """The lines that hold numbers, one after another."""

    def __init__(self, text: str) -> None:
        self._text, self._lines, self._place = text, _LINE.finditer(text), 0

    def fault(self, reason: str) -> ValueError:
        number = self._text.count("\n", 0, self._place) + 1
        return ValueError(f"line {number} {reason}")

    def line(self) -> str | None:
        if found := next(self._lines, None):
            self._place = found.start()
        return found and found[0].strip().removesuffix(",")

    def numbers(self, count: int, unbounded: bool = False) -> np.ndarray:
        """In float32. Only an `unbounded` one may lie beyond it, and is then infinite."""
        if (line := self.line()) is None:
            raise ValueError("it ends before its last layer does")
        with suppress(ValueError), np.errstate(over="ignore"):
            values = np.array(line.split(",", count), np.float32)
            if len(values) == count and (~np.isnan(values) if unbounded else np.isfinite(values)).all():
                return values
        raise self.fault(f"must hold {count:,} number(s) that float32 can hold")

    def sizes(self, count: int) -> list[int]:
        values = self.numbers(count)
        if (values < 1).any() or (values % 1).any():
            raise self.fault("must hold whole numbers above zero")
        return list(map(int, values))


def _parse(rows: _Rows) -> _Network:
    depth, inputs, outputs, _ = rows.sizes(4)
    refuse_past(depth, NNET_LAYERS, "layers in the NNet file")
    sizes = rows.sizes(depth + 1)
    refuse_past(sum(sizes), NNET_NEURONS, "neurons in the NNet file")
    if (sizes[0], sizes[-1]) != (inputs, outputs):
        raise rows.fault(f"does not lead from {inputs} inputs to {outputs} outputs")
    rows.line()  # A flag that the format no longer uses.
    lowest, highest = (rows.numbers(inputs, unbounded=True) for _ in range(2))
    if (lowest > highest).any() or np.isposinf(lowest).any() or np.isneginf(highest).any():
        raise rows.fault("leaves an input no value between its least and its greatest")
    means, ranges = (rows.numbers(inputs + 1) for _ in range(2))
    if (ranges <= 0).any():
        raise rows.fault("must hold ranges above zero")
    layers = [
        (
            np.stack([rows.numbers(width) for _ in range(height)]),
            np.concatenate([rows.numbers(1) for _ in range(height)]),
        )
        for width, height in pairwise(sizes)
    ]
    if rows.line() is not None:
        raise rows.fault("comes after the last layer")
    return _Network(layers, lowest, highest, means, ranges)
