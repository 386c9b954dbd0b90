"""A proof must hold for the model as onnxruntime runs it, not only for our reading of its file."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from verification.networks import Graph, bounds_text, box, dense, network

from proofmark.components.errors import Unsupported
from proofmark.components.models.onnx_runtime import OnnxRuntime
from proofmark.components.verification.bounds.crown import crown_bounds
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.solvers.programs import Program
from proofmark.components.verification.task import Task


@pytest.mark.parametrize(("width", "resized"), [(14, 2), (14, 32), (20, 12), (28, 16)])
def test_resize_reads_the_pixels_that_onnxruntime_reads(width, resized):
    g, none = Graph(1, 1, 1, width, opset=13), np.zeros(0, np.float32)
    options = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    model = g.model(g.Resize(g.x, none, none, [1, 1, 1, resized], **options))
    x = np.arange(width, dtype=np.float32)
    expected = OnnxRuntime(model).run_once(x.reshape(g.shape)).ravel()
    assert network(model)(torch.tensor(x).double()[None])[0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    "options", [{"kernel_shape": [1], "strides": [4]}, {"kernel_shape": [2], "dilations": [2]}]
)
def test_automatic_padding_on_which_runtimes_disagree_is_refused(options):
    g = Graph(1, 1, 7)
    with pytest.raises(Unsupported, match="auto_pad"):
        network(g.model(g.MaxPool(g.x, auto_pad="SAME_UPPER", **options)))


def test_a_graph_that_reads_other_inputs_than_the_model_proves_nothing(check):
    body = bounds_text([0, 0], [1, 1]) + "(assert (>= (- Y_0 X_0) 0.5))"
    with pytest.raises(Unsupported, match="differ"):
        check(dense(([[1, 0]], [0])), body, inputs=2, outputs=1, replay=lambda x: x[:, 1:])


@pytest.mark.parametrize(
    ("assertion", "holds"),
    [
        ("(>= Y_1 Y_2)", False),
        ("(and (>= Y_1 Y_0) (>= Y_1 Y_2))", True),
        ("(or (<= Y_0 Y_1) (<= Y_0 Y_2))", True),
    ],
)
def test_probabilities_that_underflow_tie(check, assertion, holds):
    g = Graph(1, 1)
    model = g.model(g.Softmax(g.Gemm(g.x, [[120.0, 0, 0]], [2.0, 0, 1])))
    record = check(model, bounds_text([0], [1]) + f"(assert {assertion})", "crown", outputs=3)
    assert (record.result == "proven") == holds


def test_rounding_away_from_the_corners_is_cushioned(check):
    g = Graph(1, 1)
    model = g.model(g.Sub(g.Add(g.x, [1000.0]), [1000.0]))
    body = bounds_text([0], [1]) + "(assert (>= (- Y_0 X_0) 0.00001))"
    assert check(model, body, "crown", outputs=1).result != "proven"


@pytest.mark.parametrize("seed", [827, 1512, 2020])
def test_the_mip_refutes_nothing_reachable_on_a_badly_scaled_network(seed):
    random = np.random.default_rng(seed)
    inputs = int(random.integers(1, 4))
    sizes, spread = [inputs, *random.integers(2, 6, random.integers(1, 4)), 1], random.choice([1, 2, 3, 4])
    layers = [
        (
            random.normal(size=(b, a)) * 10 ** (spread * random.uniform(-1, 1, (b, a))),
            random.normal(size=b) / 2,
        )
        for a, b in pairwise(sizes)
    ]
    wild, radius = network(dense(*layers)), 10 ** random.uniform(-1, 2, inputs)
    reached = wild(torch.tensor(random.uniform(-1.5, 1.5, (3000, inputs)).clip(-1, 1) * radius)).min()
    threshold = reached + random.choice([1e-5, 1e-3]) * (reached.abs() + 1)
    margin, region = wild.followed_by(torch.eye(1).double(), -threshold[None]), box(-radius, radius)
    cases = torch.tensor([[True]])
    task = Task(margin, region, cases, lambda _: None, Deadline.after(20))
    assert not Program(margin, crown_bounds(margin, region), True).refutes(task, cases[0])
