"""Tiny models and data whose right answers are known, and the calls that the tasks make."""

import warnings

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from proofmark.components.attacks.methods.pgd import Pgd
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.constraints import Constraints
from proofmark.components.data.load import load_data
from proofmark.components.data.settings import DataSettings
from proofmark.components.intake.format_check import check_formats
from proofmark.components.models.load import open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.verification.certificates import certify
from proofmark.components.verification.questions import Certificate

FIVE_X = np.array([[0.9], [0.7], [0.55], [0.2], [0.4]], np.float32)
FIVE_Y = np.array([0, 0, 0, 1, 0])
FIVE = (FIVE_X, FIVE_Y)
BUDGETS = [0, 0.1, 0.25, 0.35, 0.45]
CURVE = [4, 3, 2, 1, 0]
"""How many of the five points the threshold model keeps at each of the budgets."""
UNIT = {"input_range": [0, 1]}


def linear(weight, bias):
    layer = nn.Linear(len(weight[0]), len(weight))
    layer.load_state_dict({"weight": torch.tensor(weight).float(), "bias": torch.tensor(bias).float()})
    return layer


def threshold(*after, cut=0.5, scale=1):
    """Class 0 above the cut, and class 1 below."""
    return nn.Sequential(linear([[scale], [-scale]], [-cut * scale, cut * scale]), *after)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def save_onnx(module, shape, path, batch=None, **options):
    with warnings.catch_warnings(action="ignore"):
        axes = None if batch else {"x": {0: "n"}}
        example = (torch.rand(batch or 2, *shape),)
        torch.onnx.export(
            module.eval(), example, path, dynamo=False, input_names=["x"], dynamic_axes=axes, **options
        )
    return path


def save_graph(path, nodes, shape, weights=None, opset=13, kind=TensorProto.FLOAT, outputs=("y",)):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return path


def open_source(model, settings=None):
    """`model` is a path, a name or an object."""
    is_object = callable(model)
    settings = ModelSettings(path=None if is_object else model, **(settings or {}))
    return open_model(settings, trust_code=True, given=model if is_object else None), settings


def load(data, source=None, model=None, problem=None, like=None, seed=0, **settings):
    """`data` is a path, a list of paths or an object. Without a source, it is read as for training."""
    is_object = isinstance(data, tuple | np.ndarray | torch.utils.data.Dataset)
    return load_data(
        DataSettings(path=None if is_object else data, **settings),
        source=source,
        model=model or ModelSettings(),
        problem=problem,
        seed=seed,
        given=data if is_object else None,
        like=like,
    )


def check(model, data, settings=None, problem=None, **data_settings):
    source, settings = open_source(model, settings)
    data = load(data, source, settings, problem, **data_settings)
    return check_formats(source, settings, data, problem=problem, tolerance=None, device="cpu")


def samples(data):
    return data.read(data.position)


def attack(subject, eps, restarts=1, **constraints):
    return sweep_attack(
        Pgd(eps=eps, steps=20, restarts=restarts), subject, Constraints(**constraints).domain(subject.data), 0
    )


def prove(subject, eps, **constraints):
    return certify(Certificate(eps=eps), subject, Constraints(**constraints).domain(subject.data))


def survivors(conditions):
    return [int(condition.rows["correct"].sum()) for condition in conditions]


def curve(subject, eps=BUDGETS, **constraints):
    """How many samples hold at each budget, on which the attack and the certificate must agree."""
    attacked = survivors(attack(subject, eps, **constraints))
    assert survivors(prove(subject, eps, **constraints)) == attacked
    return attacked


def warned(findings, text):
    return any(text in warning for warning in findings.warnings)
