"""Open a model, whatever its format."""

from pathlib import Path

from proofmark.components.errors import InputError
from proofmark.components.models.onnx_runtime import read_onnx_files
from proofmark.components.models.onnx_source import open_onnx
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import Source


def open_model(settings: ModelSettings, *, trust_code: bool, given: object | None = None) -> Source:
    if not isinstance(settings.path, Path):
        raise InputError("model.path must be an ONNX file.")
    return open_onnx(*read_onnx_files(settings.path), settings.output_name)
