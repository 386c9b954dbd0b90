"""The NNet text format: a dense ReLU network, with the scaling of its inputs and outputs."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from onnx import ModelProto

from proofmark.components.errors import InputError
from proofmark.components.models.guards import MODEL_NODES, blamed, read_model_file, refuse_past
from proofmark.components.models.onnx_edits import Step, graph_of
from proofmark.components.models.onnx_source import OnnxSource, operators_of
from proofmark.components.models.source import Signature, Source

Units = Literal["physical", "normalised"]
NNET_BYTES = 2**26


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
        chain: list[Step] = [
            (op, each if each is None else each.astype(np.float32), {}) for op, each in steps
        ]
        return graph_of(chain, len(self.lowest), len(self.layers[-1][1]))

    def meets(self, lower: np.ndarray, upper: np.ndarray, units: Units) -> bool:
        """Whether a box, read in these units, reaches into the inputs that the file allows."""
        if units == "normalised":
            lower, upper = (end * self.ranges[:-1] + self.means[:-1] for end in (lower, upper))
        slack = 1e-4 * self.ranges[:-1]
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
        network = _parse(read_model_file(path, NNET_BYTES).decode("utf-8-sig"))
    unscaled = not network.means.any() and (network.ranges == 1).all()
    return NNetSource(network, path, units or ("physical" if unscaled else None))


def _parse(text: str) -> _Network:
    numbered = enumerate(map(str.strip, text.splitlines()), 1)
    lines = ((number, line) for number, line in numbered if line and not line.startswith("//"))

    def row(count: int | None) -> np.ndarray:
        number, line = next(lines, (0, ""))
        if not line:
            raise ValueError("it ends before its last layer does")
        values = np.array(line.rstrip(", ").split(","), float)
        if count not in (None, len(values)) or np.isnan(values).any():
            raise ValueError(f"line {number} must hold {count} number(s)")
        return values

    depth, inputs, outputs, _ = row(4).astype(int).tolist()
    refuse_past(depth, MODEL_NODES // 3, "layers in the NNet file")
    sizes = row(depth + 1).astype(int).tolist()
    if (sizes[0], sizes[-1]) != (inputs, outputs) or depth < 1:
        raise ValueError(f"the layer sizes {sizes} do not lead from {inputs} inputs to {outputs} outputs")
    row(None)
    scaling = row(inputs), row(inputs), row(inputs + 1), row(inputs + 1)
    layers = [
        (np.stack([row(width) for _ in range(height)]), np.concatenate([row(1) for _ in range(height)]))
        for width, height in pairwise(sizes)
    ]
    if extra := next(lines, None):
        raise ValueError(f"line {extra[0]} comes after the last layer")
    if (scaling[3] <= 0).any():
        raise ValueError("its ranges must be above zero")
    return _Network(layers, *scaling)
