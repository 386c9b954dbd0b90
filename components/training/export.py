"""A trained network as files: ONNX, and for PyTorch its weights and its whole program."""

from contextlib import redirect_stderr
from io import StringIO
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor, fx, nn

from proofmark.components.attacks.tape import record
from proofmark.components.data.dataset import Dataset
from proofmark.components.errors import Unsupported
from proofmark.components.models.agreement import require_agreement
from proofmark.components.models.export import quiet
from proofmark.components.models.guards import blamed
from proofmark.components.models.load import open_model
from proofmark.components.models.modules import Adapted
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.stamp import stamp
from proofmark.components.models.torch_source import Scores

MODEL_FILE, PROGRAM_FILE, WEIGHTS_FILE = "model.onnx", "model.pt2", "weights.safetensors"


def export_network(network: nn.Module, data: Dataset, folder: Path, for_torch: bool = True) -> None:
    """Each export takes any batch size, and is checked against the network.

    The ONNX file also records the data's classes and range.
    """
    x = data.batch(np.arange(7) % len(data)).x
    with redirect_stderr(StringIO()):  # An exporter that gives up prints its whole graph.
        try:
            _export(network, x, data, folder, for_torch)
        except Unsupported:
            _export(_recorded(network, x), x, data, folder, for_torch)


def _recorded(network: nn.Module, x: Tensor) -> nn.Module:
    """No exporter follows a TorchScript module, or a model from ONNX, which interprets its graph in Python."""
    with blamed("The trained model cannot be exported to ONNX", kind=Unsupported), torch.no_grad():
        tape = _exportable(record(network, x[:2], portable=True))
        require_agreement(tape(x), network(x), "The export")
    return tape


def _exportable(tape: Any) -> nn.Module:
    """In the operators that the exporters know."""
    graph, aten = tape.graph, torch.ops.aten
    for node in list(graph.nodes):
        if node.target is aten.clone.default:
            node.kwargs = {}
        elif node.target is aten._convolution.default:
            node.target, node.args = aten.convolution.default, node.args[:9]
        elif node.target is getitem and node.args[0].target is aten.native_batch_norm.default:
            norm = node.args[0]
            node.target, node.args = aten.batch_norm.default, (*norm.args, False)
            graph.erase_node(norm)
    plain = fx.GraphModule(tape, graph)
    for name, value in list(plain.named_buffers()):  # torch saves a transposed view only with a warning.
        plain.register_buffer(name, value.clone(memory_format=torch.contiguous_format))
    return plain


def _export(network: nn.Module, x: Tensor, data: Dataset, folder: Path, for_torch: bool) -> None:
    proto = open_model(ModelSettings(), trust_code=False, given=network).onnx(x.numpy())
    stamp(proto, data)
    onnx.save(proto, folder / MODEL_FILE)
    if for_torch:
        torch.export.save(_program(network, x), folder / PROGRAM_FILE)
        weights = {
            name: value.contiguous().clone() for name, value in _as_given(network).state_dict().items()
        }
        save_file(weights, folder / WEIGHTS_FILE)


def _as_given(network: nn.Module) -> nn.Module:
    """A user's own module without our wrappers, so that its weights load into their class."""
    if isinstance(network, Adapted) and isinstance(network.network, Scores):
        return network.network.network
    return network


def _program(network: nn.Module, x: Tensor) -> torch.export.ExportedProgram:
    with (
        blamed("The trained model cannot be exported for PyTorch", kind=Unsupported),
        quiet(),
        torch.no_grad(),
    ):
        program = torch.export.export(network, (x[:3],), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        require_agreement(program.module()(x).flatten(1), network(x).flatten(1), "The export for PyTorch")
    # Neither the user's samples nor the paths of our source files belong in a file that is handed on.
    program.example_inputs = ((torch.zeros_like(x[:3]),), {})
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program
