"""Keras models, run by Keras 3 on its torch backend."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor

from proofmark.components.errors import InputError, Unsupported
from proofmark.components.models.export import ExportedSource, export_module, quiet
from proofmark.components.models.guards import MODEL_BYTES, archive_members, blamed, optional
from proofmark.components.models.keras2 import keras2_description
from proofmark.components.models.source import Signature, Source
from proofmark.components.models.torch_source import Scores


class KerasSource(ExportedSource):
    def __init__(self, model: Any, files: tuple[Path, ...]) -> None:
        inputs, outputs = getattr(model, "inputs", None) or [], getattr(model, "outputs", None) or []
        if len(inputs) > 1 or len(outputs) > 1:
            raise InputError(
                "The Keras model must have one input and one output. Save the part with the scores."
            )
        signature = Signature(
            shape=tuple(inputs[0].shape[1:]) if inputs else None,
            layout="channels_last",
            whole_numbers=bool(inputs) and "int" in str(inputs[0].dtype),
            operators=tuple(dict.fromkeys(type(layer).__name__ for layer in model.layers)),
        )
        super().__init__("Keras model", files, signature)
        self._model = model

    def run(self, x: np.ndarray) -> np.ndarray:
        x = x.round() if self.signature.whole_numbers else x
        with torch.no_grad():
            return _keras().ops.convert_to_numpy(self._model(x.astype(np.float32), training=False))

    def _export(self, example: Tensor) -> ModelProto:
        if (backend := _keras().backend.backend()) != "torch":
            raise Unsupported(f"Keras runs on {backend}. For gradients and proofs, set KERAS_BACKEND=torch.")
        # Keras's own layers branch only on shapes, so their trace holds for every input.
        kinds = {type(each) for each in self._model.modules()}
        own = all(kind.__module__.startswith(("keras.", "torch.")) for kind in kinds)
        branchless = own and _keras().layers.Lambda not in kinds
        return export_module(Scores(self._model, None), example, branchless)


def open_keras(path: Path) -> Source:
    keras = _keras()
    with blamed(f"{path} is not a readable Keras model"), quiet():
        members = archive_members(path, MODEL_BYTES)
        if description := keras2_description(path):
            model = keras.saving.deserialize_keras_object(description)
            if not model.built:
                raise InputError(f"{path} does not record its input's shape. Save it with an Input layer.")
            model.load_weights(path, **({} if members else {"by_name": True}))
        else:
            model = keras.saving.load_model(path, compile=False, safe_mode=False)
    return KerasSource(model, (path,))


def _keras() -> Any:
    os.environ.setdefault("KERAS_BACKEND", "torch")
    os.environ.setdefault("KERAS_TORCH_DEVICE", "cpu")
    return optional("keras", "keras")
