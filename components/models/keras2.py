"""Files that Keras 2 wrote. Keras 3 reads their weights, but refuses many of their layer descriptions."""

import json
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

from proofmark.components.errors import InputError

_ONLY_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")
_OBSOLETE = {"time_major": False, "ragged": False, "renorm": False}
"""Arguments that Keras 3 has dropped, with the value at which they do nothing."""
_CONVERT = "Convert the model to ONNX with tf2onnx."


def keras2_description(path: Path) -> dict[str, Any] | None:
    """The model's layers as Keras 3 would describe them; None if the file is not from Keras 2."""
    if is_zipfile(path):
        with ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
            description = archive.read("config.json")
    else:
        import h5py

        with h5py.File(path) as file:
            version, description = file.attrs.get("keras_version", ""), file.attrs.get("model_config")
        if description is None:
            raise InputError(f"{path} holds only weights. Save the whole model with model.save().")
    return json.loads(description, object_hook=_upgrade) if version[:2] in ("2.", b"2.") else None


def _upgrade(entry: dict[str, Any]) -> Any:
    if "hard_sigmoid" in (entry.get("activation"), entry.get("recurrent_activation")):
        raise InputError(
            f"The model uses Keras 2's hard_sigmoid, which Keras 3 computes otherwise. {_CONVERT}"
        )
    if entry.get("class_name") == "__tuple__":
        return entry["items"]
    if "class_name" not in entry or not isinstance(entry.get("config"), dict):
        return entry
    name = entry["class_name"]
    if name == "Policy":
        return entry["config"]["name"]
    if name in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "Lambda"):
        raise InputError(f"The model's {name} layer is TensorFlow code, which Keras 3 cannot run. {_CONVERT}")
    name = "Functional" if name == "Model" else name
    module = {"Functional": "keras.src.models.functional", "Sequential": "keras"}.get(name, "keras.layers")
    config = _arguments(name, entry["config"])
    upgraded: dict[str, Any] = {key: entry[key] for key in ("name", "inbound_nodes") if key in entry}
    if name == "Sequential" and (shape := config["layers"][0]["config"].get("batch_shape")):
        upgraded["build_config"] = {"input_shape": shape}
    return {"module": module, "class_name": name, "config": config, **upgraded}


def _arguments(layer: str, config: dict[str, Any]) -> dict[str, Any]:
    config = {
        key: value
        for key, value in config.items()
        if not key.endswith(_ONLY_FOR_TRAINING) and (key, value) not in _OBSOLETE.items()
    }
    if shape := config.pop("batch_input_shape", None):
        config["batch_shape"] = shape
    if layer == "Sequential":
        config["layers"] = _with_input_layer(config["layers"])
    if layer == "Functional":
        _renumber_calls(config)
    for each in config.get("layers", ()):
        if each["class_name"] != "InputLayer":
            each["config"].pop("batch_shape", None)
    if layer == "BatchNormalization" and isinstance(config["axis"], list):
        (config["axis"],) = config["axis"]
    if layer.startswith(("Depthwise", "Separable")) or layer.endswith("Transpose"):
        config.pop("groups", None)
    return config


def _with_input_layer(layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    shape = layers[0]["config"].get("batch_shape")
    if not shape or layers[0]["class_name"] == "InputLayer":
        return layers
    return [{"module": "keras.layers", "class_name": "InputLayer", "config": {"batch_shape": shape}}, *layers]


def _renumber_calls(config: dict[str, Any]) -> None:
    """Keras 2 counts the building of an inner model as its first call. A link is [layer, call, output]."""
    calls = [call for layer in config["layers"] for call in layer["inbound_nodes"]]
    links = [*config["output_layers"], *(link for call in calls for link in call)]
    first: dict[str, int] = {}
    for layer, call, *_ in links:
        first[layer] = min(call, first.get(layer, call))
    inner = {each["name"] for each in config["layers"] if "layers" in each["config"]}
    for link in links:
        link[1] -= first[link[0]] if link[0] in inner else 0
    for end in ("input_layers", "output_layers"):
        config[end] = config[end][0] if len(config[end]) == 1 else config[end]
