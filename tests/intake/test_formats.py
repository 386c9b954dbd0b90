"""One small network, saved in every format, is one model."""

import gzip
import json
import os
import shutil
import warnings
from copy import deepcopy
from zipfile import ZipFile

import h5py
import numpy as np
import onnx
import pytest
import torch
from intake.kit import attack, check, open_source, prove, save_onnx
from safetensors.torch import save_file
from torch import nn

from proofmark.components.errors import InputError
from proofmark.components.models.load import open_model
from proofmark.components.models.onnx_runtime import OnnxRuntime
from proofmark.components.models.settings import ModelSettings
from proofmark.components.verification.properties import check_property
from proofmark.components.verification.questions import Property

SHAPE, BUDGETS = (3, 5, 6), [0.002, 0.01, 0.05]
ARCHITECTURE = """
from torch import nn

def build(classes):
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(24, classes))
"""


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(3)
    names = {}
    exec(ARCHITECTURE, names)
    network = names["build"](3).eval().requires_grad_(False)
    network[3].bias -= network(torch.rand(100, *SHAPE)).mean(0)
    return network


@pytest.fixture(scope="module")
def data(network):
    pixels = np.random.default_rng(0).integers(0, 256, (10, 5, 6, 3), np.uint8)
    return pixels, network(torch.tensor(pixels).permute(0, 3, 1, 2) / 255).argmax(1).numpy()


def outcome(subject):
    # With restarts, the result does not hang on one random start.
    attacked = [condition.rows["correct"].tolist() for condition in attack(subject, BUDGETS, restarts=6)]
    return attacked, [condition.rows["verdict"].tolist() for condition in prove(subject, BUDGETS)]


@pytest.fixture(scope="module")
def expected(network, data):
    attacked, verdicts = outcome(check(network, data)[0])
    assert {"proven", "broken"} <= {verdict for row in verdicts for verdict in row}
    return attacked, verdicts


def onnx_file(network, folder, **options):
    return save_onnx(network, SHAPE, folder / "m.onnx", **options), {}


def onnx_gzipped(network, folder):
    (folder / "m.onnx.gz").write_bytes(gzip.compress(onnx_file(network, folder)[0].read_bytes()))
    return folder / "m.onnx.gz", {}


def onnx_external_weights(network, folder):
    path, _ = onnx_file(network, folder)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert [file.name for file in open_source(folder)[0].files] == ["m.onnx", "weights.bin"]
    return folder, {}


def onnx_channels_last(network, folder):
    class ChannelsLast(nn.Module):
        def forward(self, x):
            return x.permute(0, 3, 1, 2)

    return save_onnx(nn.Sequential(ChannelsLast(), network, nn.Softmax(1)), (5, 6, 3), folder / "m.onnx"), {}


def weights(network, folder, name):
    (folder / "networks.py").write_text(ARCHITECTURE)
    state = network.state_dict()
    if name.endswith(".safetensors"):
        save_file(state, folder / name)
    else:
        torch.save(
            {"epoch": 3, "model": {f"module.{key}": value for key, value in state.items()}}, folder / name
        )
    return folder / name, {"architecture": f"{folder}/networks.py:build", "arguments": {"classes": 3}}


def pickled_as_mlflow_does(network, folder):
    (folder / "data").mkdir()
    (folder / "MLmodel").write_text("flavors: {pytorch: {model_data: data}}")
    torch.save(network, folder / "data" / "model.pth")
    return folder, {}


def torchscript(network, folder):
    torch.jit.script(network).save(folder / "m.pt")
    return folder / "m.pt", {}


def program(network, folder, dynamic=None):
    exported = torch.export.export(network, (torch.rand(4, *SHAPE),), dynamic_shapes=dynamic)
    torch.export.save(exported, folder / "m.pt2")
    return folder / "m.pt2", {}


def keras_twin(network):
    os.environ.setdefault("KERAS_BACKEND", "torch")
    import keras

    layers = keras.layers
    stack = [layers.Conv2D(2, 3, activation="relu"), layers.Flatten(), layers.Dense(3, activation="softmax")]
    model = keras.Sequential([keras.Input((5, 6, 3)), *stack])
    kernel, bias, dense, offset = network.parameters()
    dense = dense.reshape(3, 2, 3, 4).permute(2, 3, 1, 0).reshape(24, 3)
    model.set_weights([each.numpy() for each in (kernel.permute(2, 3, 1, 0), bias, dense, offset)])
    return model


def keras_file(network, folder, name):
    keras_twin(network).save(folder / name)
    return folder / name, {}


def keras2_file(network, folder, name):
    """The weights are stored alike in both versions, so only the description is replaced."""
    model = keras_twin(network)
    convolution = {
        "filters": 2,
        "kernel_size": [3, 3],
        "activation": "relu",
        "batch_input_shape": [None, 5, 6, 3],
    }
    dense = {"units": 3, "activation": "softmax", "kernel_initializer": {"class_name": "Zeros", "config": {}}}
    layers = [
        {"class_name": type(layer).__name__, "config": {"name": layer.name, "dtype": "float32", **config}}
        for layer, config in zip(model.layers, (convolution, {}, dense), strict=True)
    ]
    description = json.dumps({"class_name": "Sequential", "config": {"name": "old", "layers": layers}})
    if name.endswith(".h5"):
        model.save(folder / name)
        with h5py.File(folder / name, "r+") as file:
            file.attrs.update(keras_version="2.2.4", model_config=description)
    else:
        model.save(folder / "new.keras")
        with ZipFile(folder / "new.keras") as new, ZipFile(folder / name, "w") as old:
            old.writestr("model.weights.h5", new.read("model.weights.h5"))
            old.writestr("metadata.json", '{"keras_version": "2.15.0"}')
            old.writestr("config.json", description)
    return folder / name, {}


def nnet(network, folder):
    """The convolution as a dense layer, and a scaling that the first layer undoes."""
    first, zero = nn.Sequential(network[0], network[2]), torch.zeros(1, *SHAPE)
    matrix = torch.autograd.functional.jacobian(first, zero).reshape(24, 90).double()
    layers = [
        (matrix * 2, first(zero)[0] + matrix.sum(1) * 0.5),
        (network[3].weight / 4, (network[3].bias - 1) / 4),
    ]
    rows = [[2, 90, 3, 90], [90, 24, 3], [0], [-1] * 90, [2] * 90, [0.5] * 90 + [1], [2] * 90 + [4]]
    for weight, bias in layers:
        rows += weight.tolist() + bias[:, None].tolist()
    (folder / "m.nnet").write_text("// A test\n" + "".join(",".join(map(str, row)) + ",\n" for row in rows))
    return folder / "m.nnet", {"layout": "nchw", "nnet_units": "physical"}


FORMATS = {
    "onnx opset 7": lambda *where: onnx_file(*where, opset_version=7, keep_initializers_as_inputs=True),
    "onnx opset 20, batch 1": lambda *where: onnx_file(*where, opset_version=20, batch=1),
    "onnx batch 4": lambda *where: onnx_file(*where, batch=4),
    "onnx gzipped": onnx_gzipped,
    "onnx external weights": onnx_external_weights,
    "onnx channels last, softmax": onnx_channels_last,
    "checkpoint": lambda *where: weights(*where, "m.pth"),
    "safetensors": lambda *where: weights(*where, "m.safetensors"),
    "pickled module in a folder": pickled_as_mlflow_does,
    "torchscript": torchscript,
    "pt2 batch 4": program,
    "pt2 any batch": lambda *where: program(*where, ({0: torch.export.Dim("n")},)),
    "keras object": lambda network, _: (keras_twin(network), {}),
    "keras": lambda *where: keras_file(*where, "m.keras"),
    "h5": lambda *where: keras_file(*where, "m.h5"),
    "keras from Keras 2": lambda *where: keras2_file(*where, "m.keras"),
    "h5 from Keras 2": lambda *where: keras2_file(*where, "m.h5"),
    "nnet": nnet,
}


def saved(format, network, folder):
    with warnings.catch_warnings(action="ignore"):
        return FORMATS[format](network, folder)


def margins_and_gradient(function, x):
    x = x.clone().requires_grad_()
    logits = function(x).log_softmax(1)
    return logits.detach(), torch.autograd.grad(logits[:, 0].sum(), x)[0]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_scores_gradients_attack_and_verdicts(
    format, network, data, expected, tmp_path
):
    model, settings = saved(format, network, tmp_path)
    subject, findings = check(model, data, settings)
    x = subject.data.batch(slice(9)).x
    logits, gradient = margins_and_gradient(network, x)
    module = deepcopy(subject.model.module()).to("cpu", memory_format=torch.channels_last)
    found = margins_and_gradient(module, x.to(memory_format=torch.channels_last))
    torch.testing.assert_close(found, (logits, gradient))
    torch.testing.assert_close(subject.model.scores(x).log_softmax(1), logits)
    onnx.checker.check_model(subject.model.graph())
    torch.testing.assert_close(
        torch.tensor(OnnxRuntime(subject.model.graph())(x.numpy())).log_softmax(1), logits
    )
    assert not findings.warnings
    assert outcome(subject) == expected


@pytest.mark.parametrize(
    "format", ["onnx batch 4", "safetensors", "torchscript", "pt2 batch 4", "keras", "nnet"]
)
def test_every_format_decides_a_property_without_data(format, network, tmp_path):
    model, settings = saved(format, network, tmp_path)
    source, _ = open_source(model, settings | {"input_shape": SHAPE})
    best = int(network(torch.full((1, *SHAPE), 0.5)).argmax())
    lines = [
        f"(declare-const {name}_{n} Real)" for name, count in (("X", 90), ("Y", 3)) for n in range(count)
    ]
    lines.append(f"(assert (<= Y_{best} Y_{(best + 1) % 3}))")
    for reach, result in ((1e-4, "proven"), (0.5, "falsified")):
        box = [f"(assert (>= X_{n} {0.5 - reach}))(assert (<= X_{n} {0.5 + reach}))" for n in range(90)]
        (tmp_path / "p.vnnlib").write_text("\n".join(lines + box))
        assert (
            check_property(Property(vnnlib=tmp_path / "p.vnnlib"), source.onnx(), source.run).result == result
        )


@pytest.mark.parametrize("name", ["m.pt", "m.pth", "m.pt2", "m.keras", "m.h5"])
def test_files_that_can_run_code_need_trust_and_damaged_ones_are_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"not a model")
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(InputError, match="--trust-code"):
            open_model(ModelSettings(path=path), trust_code=False)
    with pytest.raises(InputError, match="is not a readable"):
        open_source(tmp_path / name)


def test_an_architecture_in_python_needs_trust_even_with_safe_weights(network, tmp_path):
    path, settings = weights(network, tmp_path, "m.safetensors")
    with pytest.raises(InputError, match="--trust-code"):
        open_model(ModelSettings(path=path, **settings), trust_code=False)
    assert tmp_path / "networks.py" in open_source(path, settings)[0].files


def test_weights_need_an_architecture_that_they_fit(network, tmp_path):
    path, settings = weights(network, tmp_path, "m.pth")
    with pytest.raises(InputError, match=r"model\.architecture"):
        open_source(path)
    with pytest.raises(InputError, match="do not fit"):
        open_source(path, settings | {"arguments": {"classes": 4}})


def test_a_folder_must_hold_exactly_one_model(network, tmp_path):
    with pytest.raises(InputError, match="holds no"):
        open_source(tmp_path)
    shutil.copy(onnx_file(network, tmp_path)[0], tmp_path / "other.onnx")
    with pytest.raises(InputError, match="several models"):
        open_source(tmp_path)


def test_missing_and_damaged_files_are_named(network, tmp_path):
    onnx_external_weights(network, tmp_path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match=r"weights\.bin does not exist"):
        open_source(tmp_path / "m.onnx")
    for path in (onnx_file(network, tmp_path)[0], nnet(network, tmp_path)[0]):
        for content in (path.read_bytes()[:700], b""):
            path.write_bytes(content)
            with pytest.raises(InputError, match="is not a readable"):
                open_source(path)


def test_nnet_units_are_not_guessed_where_both_fit(network, tmp_path):
    with pytest.raises(InputError, match="nnet_units"):
        check(nnet(network, tmp_path)[0], np.full((1, *SHAPE), 0.1), {"layout": "nchw"})
