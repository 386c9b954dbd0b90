"""Small models with known answers."""

from itertools import pairwise

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

from proofmark.components.data.dataset import Dataset
from proofmark.components.models.model import Model
from proofmark.components.models.onnx_runtime import OnnxRuntime
from proofmark.components.problems.classification import Classification
from proofmark.components.subject import Subject
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.graph.importer import import_onnx

INCOMPLETE = ["interval", "zonotope", "crown", "alpha_crown"]
COMPLETE = ["input_split", "beta_crown", "star", "mip", "auto"]
METHODS = INCOMPLETE + COMPLETE


class Graph:
    """Builds an ONNX model: `g.Relu(g.x)` adds a node and gives its output. Lists of integers are int64."""

    def __init__(self, *shape, opset=17):
        self.x, self.shape, self.opset, self.nodes, self.weights = "x", shape, opset, [], []

    def __getattr__(self, operator):
        def add(*inputs, **attributes):
            name = f"{operator.lower()}{len(self.nodes)}"
            self.nodes.append(
                helper.make_node(operator, list(map(self.named, inputs)), [name], name, **attributes)
            )
            return name

        return add

    def named(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def model(self, output):
        ends = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in (("x", self.shape), (output, None))
        ]
        graph = helper.make_graph(self.nodes, "test", ends[:1], ends[1:], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)


def dense(*layers, activation="Relu", batch="N"):
    """Each layer is (weight of shape (out, in), bias)."""
    g = Graph(batch, len(layers[0][0][0]))
    value = g.x
    for at, (weight, bias) in enumerate(layers):
        value = getattr(g, activation)(value) if at else value
        value = g.Gemm(value, np.array(weight, float), np.array(bias, float), transB=1)
    return g.model(value)


def random_dense(seed, sizes, activation="Relu"):
    random = np.random.default_rng(seed)
    layers = [
        (random.normal(size=(m, n)) * (2 / n) ** 0.5, random.normal(size=m) * 0.3) for n, m in pairwise(sizes)
    ]
    return dense(*layers, activation=activation)


def threshold(g, x):
    return g.Gemm(x, [[1.0, -1.0]], [-0.5, 0.5])


THRESHOLD = dense(([[1], [-1]], [-0.5, 0.5]))
SUM = dense(([[1, 1], [-1, -1]], [-0.5, 0.5]))
L = dense(([[3, 4], [0, 0]], [-2.5, 0]))
R = dense(([[1, 1], [1, -1]], [0, 0]), ([[1, 1]], [0]))


def network(model):
    return import_onnx(model).network


def box(lower, upper):
    return Region(*(torch.as_tensor(end, dtype=torch.float64).reshape(1, -1) for end in (lower, upper)))


def bounds_text(lower, upper):
    ends = zip(np.ravel(lower), np.ravel(upper), strict=True)
    return "".join(
        f"(assert (>= X_{i} {low}))\n(assert (<= X_{i} {high}))\n" for i, (low, high) in enumerate(ends)
    )


def subject(model, x, y, problem=None, scores=None, random=False):
    runtime, x = OnnxRuntime(model), np.array(x, np.float32)
    scores = scores or (lambda batch: torch.from_numpy(runtime(batch.numpy())))
    y = np.array(y, np.int64 if problem is None else np.float32)
    data = Dataset("table", x.shape[1:], np.arange(len(x)), y, x.__getitem__)
    return Subject(Model(scores, None, lambda: model, random=random), data, problem or Classification())
