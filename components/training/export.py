"""A trained network as one ONNX file."""

from pathlib import Path

import onnx
from torch import nn

from proofmark.components.data.dataset import Dataset
from proofmark.components.models.load import open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.stamp import stamp


def export_onnx(network: nn.Module, data: Dataset, path: Path) -> None:
    """The export takes any batch size, is checked against the network, and records the data's classes and range."""
    source = open_model(ModelSettings(), trust_code=False, given=network)
    proto = source.onnx(data.batch(slice(8)).x.numpy())
    stamp(proto, data)
    onnx.save(proto, path)
