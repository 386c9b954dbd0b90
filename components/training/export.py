"""A trained network as files: ONNX, and for PyTorch its weights and its whole program."""

from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.export import ExportedProgram

from proofmark.components.data.dataset import BATCH_VALUES, Dataset
from proofmark.components.errors import Unsupported
from proofmark.components.models.agreement import require_agreement
from proofmark.components.models.export import export_program, quiet
from proofmark.components.models.guards import blamed
from proofmark.components.models.load import open_model
from proofmark.components.models.modules import Adapted
from proofmark.components.models.onnx_runtime import OnnxRuntime
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.stamp import stamp
from proofmark.components.models.torch_source import Scores
from proofmark.components.training.recording import plain_graph

MODEL_FILE, PROGRAM_FILE, WEIGHTS_FILE = "model.onnx", "model.pt2", "weights.safetensors"
_MANY = 300


def export_network(network: nn.Module, data: Dataset, folder: Path, for_torch: bool = True) -> None:
    """Each export takes any batch size, and is checked against the network.

    The ONNX file also records the data's classes and range.
    """
    x, own = data.batch(np.arange(7) % len(data)).x, _users_own(network)
    # An exporter that gives up prints its whole graph.
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()), quiet(), torch.no_grad():
        expected = network(x).flatten(1)
        try:
            proto = open_model(ModelSettings(), trust_code=False, given=network).onnx(x.numpy())
            _check(proto, x, expected)
            program = _program(network, x, expected) if for_torch else None
        except Unsupported:
            with blamed("The trained model cannot be exported", kind=Unsupported):
                network = plain_graph(network, x)
                program = _program(network, x, expected)
                _check(proto := export_program(program), x, expected)
    for node in proto.graph.node:  # The exporter notes the paths of source files there.
        node.ClearField("metadata_props")
    stamp(proto, data)
    onnx.save(proto, folder / MODEL_FILE)
    if for_torch and program:
        torch.export.save(program, folder / PROGRAM_FILE)
        weights = (network if own is None else own).state_dict()
        save_file({name: one.contiguous().clone() for name, one in weights.items()}, folder / WEIGHTS_FILE)


def _users_own(network: nn.Module) -> nn.Module | None:
    """Their module without our wrappers, so that its weights load into their class."""
    wrapped = isinstance(network, Adapted) and isinstance(network.network, Scores)
    return network.get_submodule("network.network") if wrapped else None


def _check(proto: onnx.ModelProto, x: Tensor, expected: Tensor) -> None:
    """A trace can keep its example's batch size, or its number of chunks, without a word."""
    rows = torch.arange(max(len(x), min(_MANY, BATCH_VALUES // x[0].numel()))) % len(x)
    x, expected = x[rows], expected[rows]
    with blamed("The ONNX export does not take every batch size", kind=Unsupported):
        runtime = OnnxRuntime(proto)
        found = np.concatenate([runtime.run_once(part.numpy()) for part in x.split([1, len(x) - 1])])
    require_agreement(torch.from_numpy(found).flatten(1), expected, "The ONNX export")


def _program(network: nn.Module, x: Tensor, expected: Tensor) -> ExportedProgram:
    with blamed("The trained model cannot be exported for PyTorch", kind=Unsupported):
        program = torch.export.export(network, (x[:3],), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        require_agreement(program.module()(x).flatten(1), expected, "The export for PyTorch")
    # Neither the user's samples nor the paths of our source files belong in a file that is handed on.
    program.example_inputs = ((torch.zeros_like(x[:3]),), {})
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program
