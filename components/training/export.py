"""A trained network as one ONNX file."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from proofmark.components.attacks.tape import record
from proofmark.components.data.dataset import Dataset
from proofmark.components.errors import Unsupported
from proofmark.components.models.agreement import require_agreement
from proofmark.components.models.guards import blamed
from proofmark.components.models.load import open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.stamp import stamp


def export_onnx(network: nn.Module, data: Dataset, path: Path) -> None:
    """The export takes any batch size, is checked against the network, and records the data's classes and range."""
    x = data.batch(np.arange(7) % len(data)).x
    try:
        proto = _exported(network, x)
    except (
        Unsupported
    ):  # A model that came from ONNX interprets its graph in Python, which no exporter follows.
        with blamed("The trained model cannot be exported to ONNX", kind=Unsupported), torch.no_grad():
            tape = record(network, x[:2], portable=True)
            require_agreement(tape(x), network(x), "The export")
        proto = _exported(tape, x)
    stamp(proto, data)
    onnx.save(proto, path)


def _exported(network: nn.Module, x: torch.Tensor) -> onnx.ModelProto:
    return open_model(ModelSettings(), trust_code=False, given=network).onnx(x.numpy())
