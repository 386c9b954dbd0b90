"""A tiny model and its data for any format, kind of data and problem. They are files, and are opened by a spec."""

import os
import warnings
from functools import cache

import numpy as np
import onnx
import pandas as pd
import torch
from onnx import TensorProto, helper
from text_models import SENTENCES, keywords, save_transformer
from tiny_problems import CASES
from torch import nn

COUNT, VALUES, CLASSES = 48, 48, 2
SHAPES = {"image": (3, 4, 4), "series": (3, 16), "table": (VALUES,)}
OUTPUTS = {"classification": CLASSES, "regression": 1, "counting": 1, "similarity": 4}
LABELS = np.arange(COUNT) // 2 % CLASSES
COLUMNS = {"site": np.arange(COUNT) % 2, "day": np.arange(COUNT)}


def values():
    """The first third of each sample shows its class plainly, and the last third faintly."""
    signal = np.repeat([0.8, 0, 0.2], VALUES // 3) * (LABELS[:, None] - 0.5)
    return (0.5 + signal + np.random.default_rng(0).uniform(-0.05, 0.05, (COUNT, VALUES))).astype(np.float32)


@cache
def network(outputs):
    """Its last output follows the first third of the input, and its first the opposite."""
    torch.manual_seed(0)
    first, last = nn.Linear(VALUES, 4).requires_grad_(False), nn.Linear(4, outputs).requires_grad_(False)
    first.bias += 2  # No unit is ever off, so gradients never vanish.
    last.weight *= 0.05
    first.weight[0], first.bias[0] = (torch.arange(VALUES) < VALUES // 3) / 8, 1
    last.weight[0, 0], last.bias[0], last.weight[-1, 0], last.bias[-1] = -1, 2, 1, -2
    return nn.Sequential(first, nn.ReLU(), last)


def numeric_model(format, outputs, path):
    net = network(outputs)
    if format == "ONNX":
        with warnings.catch_warnings(action="ignore"):
            axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
            torch.onnx.export(net, (torch.rand(2, VALUES),), path.with_suffix(".onnx"), dynamo=False, **axes)
        return {"path": path.with_suffix(".onnx")}
    if format == "PyTorch":
        torch.save(net, path.with_suffix(".pt"))
        return {"path": path.with_suffix(".pt"), "input_shape": [VALUES]}
    if format == "Keras":
        os.environ.setdefault("KERAS_BACKEND", "torch")
        import keras

        model = keras.Sequential(
            [keras.Input((VALUES,)), keras.layers.Dense(4, "relu"), keras.layers.Dense(outputs)]
        )
        model.set_weights([each.numpy().T for each in net.parameters()])
        model.save(path.with_suffix(".keras"))
        return {"path": path.with_suffix(".keras")}
    rows = [[2, VALUES, outputs, VALUES], [VALUES, 4, outputs], [0], [-1e9] * VALUES, [1e9] * VALUES]
    rows += [[0] * (VALUES + 1), [1] * (VALUES + 1)]
    for layer in net[::2]:
        rows += layer.weight.tolist() + layer.bias[:, None].tolist()
    path.with_suffix(".nnet").write_text("".join(",".join(map(str, row)) + ",\n" for row in rows))
    return {"path": path.with_suffix(".nnet"), "nnet_units": "normalised"}


def numeric_data(kind, problem, path):
    x = values()
    y = network(1)(torch.from_numpy(x)).numpy() + 0.01 if problem == "regression" else LABELS
    named = {"groups": ["site"], "time": "day"}
    if kind != "table":
        np.savez(path.with_suffix(".npz"), x=x.reshape(-1, *SHAPES[kind]), y=y, **COLUMNS)
        return {"path": path.with_suffix(".npz"), "kind": kind, "layout": "channels_first", **named}
    table = pd.DataFrame(x).add_prefix("x").assign(x20=["a", "b", "b"] * (COUNT // 3))
    targets = pd.DataFrame(y).add_prefix("y")
    pd.concat([table, targets], axis=1).assign(**COLUMNS).to_parquet(path.with_suffix(".parquet"))
    columns = {"target": list(targets), "features": list(table), "categories_as": "codes"}
    return {"path": path.with_suffix(".parquet"), **columns, **named}


def text_model(format, outputs, path):
    if format == "PyTorch":
        return {"path": save_transformer(path, num_labels=outputs)}
    scores = {"keys_strings": SENTENCES[:2], "values_floats": [3.0, 2.0], "default_float": -3.0}
    graph = helper.make_graph(
        [helper.make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", **scores)],
        "lookup",
        [helper.make_tensor_value_info("x", TensorProto.STRING, [None, 1])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, 1])],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 2)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path.with_suffix(".onnx"))
    return {"path": path.with_suffix(".onnx")}


def text_setup(format, problem, path):
    sentences = [
        f"{SENTENCES[2 - 2 * label]} to see" if row % 3 else SENTENCES[2 - 2 * label]
        for row, label in enumerate(LABELS)
    ]
    y = LABELS + 0.5 * (problem == "regression")
    pd.DataFrame({"text": sentences, "y": y, **COLUMNS}).to_csv(path.with_suffix(".csv"), index=False)
    content = {
        "data": {
            "path": path.with_suffix(".csv"),
            "target": "y",
            "text": "text",
            "groups": "site",
            "time": "day",
        }
    }
    outputs = 1 if problem == "regression" else CLASSES
    if format == "function":
        return lambda each: keywords(each)[:, -outputs:], content
    return None, content | {"model": text_model(format, outputs, path)}


def setup_of(setup, folder):
    """An object in place of the model's file, or None, and the spec's content."""
    format, kind, problem = setup
    path = folder / "-".join(setup)
    content = {"problem": problem} | (
        {"tolerance": 0.5} if problem not in ("classification", "similarity") else {}
    )
    if kind == "text":
        function, own = text_setup(format, problem, path)
        return function, content | own
    if kind == "image" and problem in CASES:
        module, (x, y), own = CASES[problem](folder)
        if x.shape[1] == 1:  # Some perturbations need colour.
            grey = nn.Conv2d(3, 1, 1, bias=False)
            module, x = nn.Sequential(grey, module), x.repeat(3, 1)
            nn.init.constant_(grey.weight, 1 / 3)
        np.savez(path.with_suffix(".npz"), x=x, y=y)
        return module, content | own | {"data": {"path": path.with_suffix(".npz")}}
    content["data"] = numeric_data(kind, problem, path)
    model = {"input_range": [0, 1], "layout": "channels_first"}
    if format == "function":
        function = network(OUTPUTS[problem])
        return lambda x: function(torch.from_numpy(x)).numpy(), content | {
            "model": model | {"input_shape": [VALUES]}
        }
    return None, content | {"model": model | numeric_model(format, OUTPUTS[problem], path)}
