"""Torch modules and exported programs."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor, nn

from proofmark.components.errors import InputError
from proofmark.components.models.export import ExportedSource, export_module, export_program
from proofmark.components.models.guards import blamed, listed
from proofmark.components.models.modules import InChunks
from proofmark.components.models.results import as_arrays, by_name
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import Signature, Source


class Scores(nn.Module):
    """A network as a function from one float32 tensor to another."""

    def __init__(self, network: nn.Module, output_name: str | None) -> None:
        super().__init__()
        self.network, self.output_name = network, output_name
        dtype = next((each.dtype for each in network.parameters() if each.is_floating_point()), torch.float32)
        self.cast = None if dtype == torch.float32 else dtype

    def forward(self, x: Tensor) -> Tensor:
        result = self.network(x.to(self.cast) if self.cast else x)
        scores = result if isinstance(result, Tensor) else self._pick(result)
        return scores.float() if self.cast else scores

    def _pick(self, result: Mapping | tuple | list) -> Tensor:
        named = result if isinstance(result, Mapping) else {str(n): each for n, each in enumerate(result)}
        name = self.output_name or (
            next(iter(named)) if len(named) == 1 else "out" if "out" in named else "logits"
        )
        if name not in named:
            raise InputError(
                f"The model has the outputs {listed(named)}. Name the scores in model.output_name."
            )
        return named[name]


class Whole(nn.Module):
    """The same network with all of its outputs."""

    def __init__(self, scores: Scores) -> None:
        super().__init__()
        self.network, self.cast = scores.network, scores.cast

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return by_name(self.network(x.to(self.cast) if self.cast else x))


class TorchSource(ExportedSource):
    def __init__(
        self, network: nn.Module, format: str, files: tuple[Path, ...], signature: Signature
    ) -> None:
        super().__init__(format, files, signature)
        self._network = network

    def run(self, x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self._network(torch.tensor(x, dtype=torch.float32)).numpy()

    def torch(self) -> nn.Module | None:
        return deepcopy(self._network)

    def outputs(self, x: np.ndarray) -> dict[str, np.ndarray]:
        network = Whole(self._network) if isinstance(self._network, Scores) else self._network
        with torch.no_grad():
            return as_arrays(network(torch.tensor(x, dtype=torch.float32)))

    def whole_torch(self) -> nn.Module | None:
        network = self.torch()
        return Whole(network) if isinstance(network, Scores) else None

    def _export(self, example: Tensor) -> ModelProto:
        inner = self._network.get_submodule("network")
        if isinstance(inner, torch.jit.ScriptModule):  # It is a graph already, and cannot be traced.
            return export_module(inner, example)
        return export_module(self._network, example)


class ProgramSource(TorchSource):
    """Its module can change neither mode nor device, so its gradients come through ONNX."""

    def __init__(self, program: torch.export.ExportedProgram, path: Path, output_name: str | None) -> None:
        names = program.graph_signature.user_inputs
        if len(names) != 1 or len(program.graph_signature.user_outputs) != 1:
            raise InputError(f"{path} must take one tensor and give one. Export it with only its scores.")
        (example,) = (node.meta["val"] for node in program.graph.nodes if node.name in names)
        batch, *shape = (size if isinstance(size, int) else None for size in example.shape)
        network: nn.Module = Scores(program.module(), output_name)
        if (
            batch is None
            and (most := float(program.range_constraints[example.shape[0].node.expr].upper)) < 2**21
        ):
            batch = int(most)
        signature = Signature(shape=tuple(shape), layout="channels_first")
        super().__init__(InChunks(network, batch) if batch else network, "torch program", (path,), signature)
        self._program = program

    def torch(self) -> None:
        return None

    def _export(self, example: Tensor) -> ModelProto:
        return export_program(self._program)


def from_module(
    module: nn.Module,
    format: str,
    files: tuple[Path, ...],
    settings: ModelSettings,
    signature: Signature | None = None,
) -> Source:
    """Works on a copy, so that the user's weights, buffers, gradients and modes stay as they are."""
    with blamed(f"The {format} cannot be copied", "Export it to ONNX."), torch.no_grad():
        network = Scores(deepcopy(module), settings.output_name).cpu().eval()
    for weight in network.parameters():
        weight.requires_grad_(False).grad = None
    signature = signature or Signature()
    layers = (
        getattr(each, "original_name", type(each).__name__)
        for each in module.modules()
        if not any(True for _ in each.children())
    )
    signature = replace(
        signature,
        shape=settings.input_shape or signature.shape,
        layout="channels_first",
        operators=tuple(dict.fromkeys(layers)),
    )
    return TorchSource(network, format, files, signature)
