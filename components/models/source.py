"""The user's model as it came."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from proofmark.components.data.dataset import Feature
from proofmark.components.errors import Unsupported
from proofmark.components.models.settings import Layout, Normalize
from proofmark.components.settings import ProblemKind

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import nn

SCORES_ONLY = "Use the methods that need only scores, such as the perturbations."


@dataclass(frozen=True)
class Resizing:
    """How a publisher prepares an image: its shorter side becomes `shorter`, and the centre is cut out."""

    shorter: int | None = None
    """None stretches the whole image instead."""
    filter: str = "bilinear"
    squash: bool = False
    """Whether the longer side becomes `shorter` too."""


@dataclass(frozen=True)
class Signature:
    """What a model's file says about its input and output. Whatever it does not say is empty."""

    shape: tuple[int | None, ...] | None = None
    """One sample, in the model's own layout."""
    layout: Layout | None = None
    """The framework's habit, which decides where the shape does not."""
    whole_numbers: bool = False
    input_range: tuple[float, float] | None = None
    normalize: Normalize | None = None
    """What the publisher applies to pixels in [0, 1]."""
    resizing: Resizing = Resizing()
    classes: tuple[str, ...] = ()
    features: tuple[Feature, ...] = ()
    columns: dict[str, bool] = field(default_factory=dict)
    """For a model with an input for each column: whether each takes text."""
    vocabulary: frozenset[str] = frozenset()
    """The words that such a model knows."""
    operators: tuple[str, ...] = ()
    text: bool = False
    """Whether it takes sentences."""
    problem: ProblemKind | None = None
    """What it is evidently made for."""


class Source(ABC):
    together: int | None = None
    """The most samples that `outputs` takes, if the model fixes its batch size."""

    def __init__(self, format: str, files: tuple[Path, ...], signature: Signature) -> None:
        self.format = format
        self.files = files
        """Every file that was read."""
        self.signature = signature

    @abstractmethod
    def run(self, x: np.ndarray) -> np.ndarray:
        """The user's own runtime on a batch of any size, in the model's layout and already normalised."""

    def onnx(self, example: np.ndarray | None = None) -> ModelProto:
        """The file as it is, or a checked export. `example` is a batch to export and check with."""
        raise Unsupported(f"A {self.format} gives only scores: it has no gradients or graph. {SCORES_ONLY}")

    def torch(self) -> nn.Module | None:
        """A new copy in evaluation mode, if the model is a torch module."""
        return None

    def outputs(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """As `run`, with every output, by name and in its own shape."""
        return {"output": self.run(x)}

    def whole_onnx(self, example: np.ndarray) -> ModelProto:
        """As `onnx`, with those outputs."""
        return self.onnx(example)

    def whole_torch(self) -> nn.Module | None:
        """As `torch`, with those outputs."""
        return self.torch()

    def require_fractions(self) -> None:
        if self.signature.whole_numbers:
            raise Unsupported(f"The model takes whole numbers, so it gives only scores. {SCORES_ONLY}")

    def reading(self, features: tuple[Feature, ...]) -> Source:
        """The model for rows that are encoded as `features`."""
        return self

    def taking(self, lower: np.ndarray, upper: np.ndarray) -> Source:
        """The model for inputs between these ends. They tell an NNet file which units are meant."""
        return self


class CallableSource(Source):
    """A Python function from a NumPy batch to scores."""

    def __init__(self, function: Callable[[np.ndarray], object], shape: tuple[int, ...] | None) -> None:
        super().__init__("Python function", (), Signature(shape, layout="channels_first"))
        self.function = function

    def run(self, x: np.ndarray) -> np.ndarray:
        # The copy guards against a function that works in place.
        return np.asarray(self.function(x.copy()))

    def outputs(self, x: np.ndarray) -> dict[str, np.ndarray]:
        from proofmark.components.models.results import as_arrays

        return as_arrays(self.function(x.copy()))
