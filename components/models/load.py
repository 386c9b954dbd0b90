"""Open a model, whatever its format."""

import sys
from pathlib import Path

from proofmark.components.errors import InputError
from proofmark.components.models.guards import listed, require_trust
from proofmark.components.models.settings import SUFFIXES, ModelSettings
from proofmark.components.models.source import CallableSource, Source

__all__ = ["Source", "open_model"]

_FOLDER_DEPTH = 3


def open_model(settings: ModelSettings, *, trust_code: bool, given: object | None = None) -> Source:
    """`given` is a torch module, a Keras model or a function from Python, in place of `settings.path`."""
    path = settings.path
    if given is not None:
        return _from_object(given, settings)
    if path is None:
        raise InputError("There is no model. Set model.path.")
    if isinstance(path, Path) and not path.exists():
        raise InputError(f"{path} does not exist.")
    if isinstance(path, str) or _is_transformers_folder(path):
        from proofmark.components.models.hub import open_published

        return open_published(path, settings, trust_code)
    return _open_file(_find_in(path) if path.is_dir() else path, settings, trust_code)


def _from_object(model: object, settings: ModelSettings) -> Source:
    if type(model).__module__.startswith("transformers.pipelines"):
        from proofmark.components.models.text import from_pipeline

        return from_pipeline(model)
    keras, torch = sys.modules.get("keras"), sys.modules.get("torch")
    if keras and isinstance(model, keras.Model):
        from proofmark.components.models.keras_source import KerasSource

        return KerasSource(model, ())
    if torch and isinstance(model, torch.nn.Module):
        from proofmark.components.models.torch_source import from_module

        return from_module(model, "torch module", (), settings)
    if not callable(model):
        raise InputError(
            f"A {type(model).__name__} is not a model. Pass a torch module, a Keras model, "
            "or a function from a NumPy batch to scores, such as a classifier's predict_proba."
        )
    return CallableSource(model, settings.input_shape)


def _format(path: Path) -> str | None:
    name = path.name.lower()
    return next((format for format, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)


def _is_transformers_folder(path: Path) -> bool:
    preparations = ("preprocessor_config.json", "tokenizer_config.json", "tokenizer.json", "vocab.txt")
    return any((path / name).is_file() for name in preparations) and not any(path.glob("*.onnx"))


def _find_in(folder: Path) -> Path:
    """The one model in a folder, such as MLflow saves."""
    files = (file for depth in range(_FOLDER_DEPTH) for file in sorted(folder.glob("*/" * depth + "*")))
    models = [file for file in files if _format(file) and file.is_file()]
    models = [file for file in models if _format(file) == "onnx"] or models
    nearest = min((len(file.parts) for file in models), default=0)
    models = [file for file in models if len(file.parts) == nearest]
    if not models:
        raise InputError(f"{folder} holds no ONNX, PyTorch, Keras or NNet file. Export the model to ONNX.")
    if len(models) > 1:
        names = listed(file.relative_to(folder) for file in models)
        raise InputError(f"{folder} holds several models: {names}. Name one of them in model.path.")
    return models[0]


def _open_file(path: Path, settings: ModelSettings, trust_code: bool) -> Source:
    format = _format(path)
    if format is None or not path.is_file():
        endings = " ".join(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
        raise InputError(f"{path} is not in a known model format. These are read: {endings}.")
    if settings.architecture and format != "torch":
        raise InputError(f"model.architecture is for a file of torch weights, which {path} is not.")
    if format == "onnx":
        from proofmark.components.models.onnx_runtime import read_onnx_files
        from proofmark.components.models.onnx_source import open_onnx

        return open_onnx(*read_onnx_files(path), settings.output_name)
    if format == "nnet":
        from proofmark.components.models.nnet import open_nnet

        return open_nnet(path, settings.nnet_units)
    if path.suffix.lower() != ".safetensors":
        require_trust(trust_code, str(path))
    if format == "keras":
        from proofmark.components.models.keras_source import open_keras

        return open_keras(path)
    from proofmark.components.models.torch_files import open_torch_file

    return open_torch_file(path, settings, trust_code)
