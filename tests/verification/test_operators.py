"""Each operator: the import equals onnxruntime, and every method's bounds hold its outputs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, load
from torch import nn
from verification.networks import INCOMPLETE, Graph, box, network, random_dense

from proofmark.components.errors import Unsupported
from proofmark.components.models.onnx_runtime import OnnxRuntime, read_onnx
from proofmark.components.verification.bounds import crown
from proofmark.components.verification.bounds.intervals import interval_bounds
from proofmark.components.verification.bounds.reduction import reduce_network
from proofmark.components.verification.bounds.region import Ball, Region
from proofmark.components.verification.bounds.zonotopes import band, forward_bounds
from proofmark.components.verification.deadline import NEVER
from proofmark.components.verification.graph.activations import EXP, LOG, RELU, SIGMOID
from proofmark.components.verification.graph.importer import declared_shape, import_onnx
from proofmark.components.verification.graph.operators import Conv
from proofmark.components.verification.graph.rules import RULES
from proofmark.components.verification.properties import preflight
from proofmark.components.verification.verifier import Verifier


def w(*shape):
    return np.random.default_rng(shape).normal(size=shape) * 0.5


def norm(g, x):
    return g.BatchNormalization(x, w(2) - 0.2, w(2), w(2), abs(w(2)) + 0.1)


IMAGE, SERIES, ROW = (1, 2, 5, 6), (1, 2, 7), (1, 4)
CASES = {
    "conv": (IMAGE, lambda g, x: g.Conv(x, w(3, 2, 3, 3), w(3), pads=[1, 1, 1, 1], strides=[2, 2])),
    "conv lopsided": (IMAGE, lambda g, x: g.Conv(x, w(3, 2, 2, 3), pads=[0, 2, 1, 0], strides=[1, 3])),
    "conv grouped": (
        IMAGE,
        lambda g, x: g.Conv(norm(g, x), w(4, 1, 2, 2), group=2, dilations=[2, 1], pads=[1, 1, 1, 1]),
    ),
    "conv same": (
        IMAGE,
        lambda g, x: g.Conv(
            g.Conv(x, w(2, 2, 2, 2), auto_pad="SAME_LOWER"),
            w(1, 2, 3, 3),
            auto_pad="SAME_UPPER",
            strides=[2, 2],
        ),
    ),
    "conv transposed": (
        IMAGE,
        lambda g, x: g.ConvTranspose(
            x, w(2, 3, 3, 2), w(3), strides=[2, 1], pads=[1, 0, 0, 1], output_padding=[1, 0]
        ),
    ),
    "conv whole": (IMAGE, lambda g, x: g.Conv(x, w(3, 2, 5, 6), w(3))),
    "conv 1-d": (SERIES, lambda g, x: norm(g, g.Conv(x, w(2, 2, 3), w(2), pads=[1, 2], strides=[2]))),
    "residual": (
        IMAGE,
        lambda g, x: g.Add(
            g.Conv(g.Relu(x), w(2, 2, 3, 3), pads=[1] * 4), g.Add(x, g.Conv(x, w(2, 2, 1, 1)))
        ),
    ),
    "channels last": (
        (1, 5, 6, 2),
        lambda g, x: g.Add(
            g.Transpose(g.Conv(g.Transpose(x, perm=[0, 3, 1, 2]), w(3, 2, 2, 2)), perm=[0, 2, 3, 1]), w(3)
        ),
    ),
    "max pool": (IMAGE, lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)),
    "max pool ceil": (
        IMAGE,
        lambda g, x: g.MaxPool(g.Relu(x), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    ),
    "max pool 1-d": (SERIES, lambda g, x: g.MaxPool(x, kernel_shape=[2], dilations=[2])),
    "average pool": (IMAGE, lambda g, x: g.AveragePool(x, kernel_shape=[2, 2], pads=[1] * 4)),
    "average pool padded": (
        IMAGE,
        lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, count_include_pad=1),
    ),
    "global pools": (IMAGE, lambda g, x: g.Sum(g.GlobalAveragePool(x), g.GlobalMaxPool(x), x)),
    "reductions": (
        IMAGE,
        lambda g, x: g.ReduceMax(g.ReduceSum(g.ReduceMean(x, axes=[-1], keepdims=0), [1]), axes=[2]),
    ),
    "pad": (IMAGE, lambda g, x: g.Pad(x, [0, 1, 1, -1, 0, 0, 0, 2], 0.5)),
    "pad reflect": (IMAGE, lambda g, x: g.Pad(x, [0, 0, 1, 2, 0, 0, 2, 0], mode="reflect")),
    "slice": (IMAGE, lambda g, x: g.Slice(x, [4, 1], [0, 99], [2, 3], [-2, 2])),
    "concat": (ROW, lambda g, x: g.Concat(g.Relu(x), w(1, 2), g.MatMul(x, w(4, 3)), x, axis=-1)),
    "shape": (
        IMAGE,
        lambda g, x: g.Reshape(x, g.Concat(g.Unsqueeze(g.Gather(g.Shape(x), 0), [0]), [-1], axis=0)),
    ),
    "expand": (ROW, lambda g, x: g.Mul(g.Squeeze(g.Tile(g.Expand(x, [1, 3, 4]), [1, 1, 2]), [0]), w(3, 8))),
    "resize": (IMAGE, lambda g, x: g.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="nearest")),
    "gemm": (
        ROW,
        lambda g, x: g.Gemm(g.Transpose(x), w(3, 4), w(3), transA=1, transB=1, alpha=0.5, beta=-2.0),
    ),
    "matmul": (SERIES, lambda g, x: g.MatMul(w(3, 2), g.MatMul(x, w(7, 4)))),
    "arithmetic": (
        ROW,
        lambda g, x: g.Neg(g.Div(g.Sub(w(4), g.Mul(w(1, 4), g.Cast(g.Dropout(x), to=1))), w(4) + 2)),
    ),
    "leaky": (ROW, lambda g, x: g.Abs(g.PRelu(g.LeakyRelu(g.MatMul(x, w(4, 4)), alpha=0.1), w(4)))),
    "clip": (
        ROW,
        lambda g, x: g.Add(g.Clip(x, -0.1, 0.2), g.Add(g.Clip(x, "", 0.1), g.HardSigmoid(x, alpha=3.0))),
    ),
    "min and max": (ROW, lambda g, x: g.Min(g.Max(x, g.MatMul(x, w(4, 4)), 0.0), w(4) + 1)),
    "one-sided ends": (
        ROW,
        lambda g, x: g.Min(g.Max(x, [-np.inf, 0.0, -3.4e38, 0.1]), [0.0, np.inf, 0.2, 0.3]),
    ),
    "blocks": (
        (1, 4, 2, 2),
        lambda g, x: g.Flatten(g.SpaceToDepth(g.DepthToSpace(x, blocksize=2, mode="CRD"), blocksize=2)),
    ),
    "size": (ROW, lambda g, x: g.Div(g.Exp(g.Split(g.Identity(x))), g.CastLike(g.Size(x), x))),
    "sigmoid and tanh": (
        ROW,
        lambda g, x: g.Tanh(g.MatMul(g.Sigmoid(g.MatMul(x, 8 * w(4, 4))), 4 * w(4, 3))),
    ),
    "softmax": (ROW, lambda g, x: g.Softmax(g.MatMul(x, w(4, 3)))),
    "log softmax": (ROW, lambda g, x: g.Add(g.LogSoftmax(x), g.Log(g.Softmax(x)))),
}


def test_every_rule_has_a_row():
    used = {"Upsample"}  # It is Resize in old opsets.
    for shape, body in CASES.values():
        body(g := Graph(*shape), g.x)
        used |= {node.op_type for node in g.nodes}
    assert {name for name, rule in RULES.items() if ".graph.rules." in rule.__module__} <= used


def assert_matches_runtime(model, shape=None):
    shape = shape or declared_shape(model)
    x = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    ours = import_onnx(model, shape).network(torch.from_numpy(x).double().flatten()[None])
    np.testing.assert_allclose(ours[0], OnnxRuntime(model)(x).ravel(), atol=2e-4, rtol=1e-4)


def assert_holds(bounds, outputs):
    assert (bounds.lower[-1] <= outputs).all()
    assert (outputs <= bounds.upper[-1]).all()


def points_in(region, count=300):
    noise = torch.rand(count, region.lower.shape[-1], generator=torch.Generator().manual_seed(0))
    return region.project(region.centre + (4 * noise - 2) * region.radius)


@pytest.mark.parametrize("name", CASES)
def test_operator(name, monkeypatch):
    shape, body = CASES[name]
    g = Graph(*shape)
    value = body(g, g.x)
    assert_matches_runtime(g.model(value))
    size = network(g.model(value)).outputs
    net = network(g.model(g.MatMul(g.Relu(g.Reshape(value, [1, -1])), w(size, 2))))
    centre = torch.from_numpy(w(1, net.inputs))
    region = box(centre - 0.3, centre + 0.3)
    x = points_in(region)
    for method in INCOMPLETE:
        verifier = Verifier.named(method)()
        assert_holds(verifier.bounds(net, region, NEVER), net(x))
        point = verifier.bounds(net, box(centre, centre), NEVER)
        torch.testing.assert_close(torch.cat([point.lower[-1], point.upper[-1]]), net(centre).expand(2, -1))
    dense_rows = crown.crown_bounds(net, region)
    monkeypatch.setattr("proofmark.components.verification.bounds.batches.SPARSE_FROM", 0)
    monkeypatch.setattr("proofmark.components.verification.bounds.coefficients.DENSE_FROM", 2)
    monkeypatch.setattr("proofmark.components.verification.bounds.coefficients.MOST_ENTRIES", 100)
    torch.testing.assert_close(crown.crown_bounds(net, region).lower[-1], dense_rows.lower[-1])
    smaller = reduce_network(net, region, dense_rows, torch.ones(2, dtype=torch.bool), NEVER)
    torch.testing.assert_close(smaller.network(x), net(x))


@pytest.mark.parametrize("activation", [RELU, SIGMOID, EXP, LOG], ids=lambda kind: type(kind).__name__)
@given(st.floats(-40, 40), st.floats(0, 40), st.floats(0, 1))
def test_lines_enclose_the_activation(activation, start, width, alpha):
    start = abs(start) + 1e-3 if activation is LOG else start
    z = torch.linspace(start, start + width, 401, dtype=torch.float64)
    lower, upper = z[:1], z[-1:]
    tuned = activation.relax(lower, upper).lines(torch.full_like(lower, alpha))
    for lines in (tuned, activation.lines(lower, upper), activation.band(lower, upper)):
        assert (lines.taken(torch.ones_like(z), z) <= activation(z) + 1e-13).all()
        assert (lines.taken(-torch.ones_like(z), z) >= activation(z) - 1e-13).all()


@given(st.integers(0, 1000), st.sampled_from(["Relu", "Sigmoid", "Tanh"]), st.sampled_from(["l2", "l1"]))
def test_bounds_hold_on_a_ball_cut_to_a_box(seed, activation, norm):
    net, centre = network(random_dense(seed, (5, 8, 8, 3), activation)), torch.from_numpy(abs(w(1, 5)))
    region = Region(
        (centre - 0.5).clamp(min=0), centre + 0.5, Ball(norm, centre, torch.full_like(centre, 0.5))
    )
    bounds = crown.crown_bounds(net, region)
    assert_holds(bounds, net(points_in(region)))
    assert_holds(bounds, net(region.project(region.minimiser(torch.from_numpy(w(50, 5))))))


def test_forward_and_backward_zonotopes_agree():
    net, region = network(random_dense(0, (4, 9, 9, 3))), box([-0.3] * 4, [0.4] * 4)
    backward = crown.crown_bounds(net, region, NEVER, band)
    torch.testing.assert_close(forward_bounds(net, region).lower[-1], backward.lower[-1])


@pytest.mark.parametrize("bound", [interval_bounds, crown.crown_bounds])
def test_bounds_are_batched_and_differentiable(bound):
    g = Graph(*IMAGE)
    hidden = g.Relu(g.Conv(g.Relu(g.Conv(g.x, w(2, 2, 2, 2))), w(2, 2, 3, 3)))
    net, centres = network(g.model(g.MatMul(g.Flatten(hidden), w(12, 2)))), torch.from_numpy(w(3, 1, 60))
    alone = torch.stack([bound(net, box(centre - 0.1, centre + 0.1)).lower[-1] for centre in centres])
    weight = net.layers[1].terms[0][1].weight.requires_grad_()
    together = bound(net, Region(centres - 0.1, centres + 0.1)).lower[-1]
    assert (together >= alone - 1e-9).all()
    assert (together <= net(centres)).all()
    [slope] = torch.autograd.grad(together.sum(), weight)
    assert slope.isfinite().all()
    assert slope.abs().sum() > 0


def test_a_convolution_never_becomes_a_dense_matrix():
    g = Graph(1, 1, 100, 100)
    hidden = g.Relu(g.Conv(g.Relu(g.Conv(g.x, w(4, 1, 3, 3))), w(4, 4, 3, 3)))
    net = network(g.model(g.MatMul(g.Flatten(g.GlobalAveragePool(hidden)), w(4, 2))))
    centre = torch.from_numpy(w(1, 10_000))
    region = box(centre - 0.01, centre + 0.01)
    bounds = crown.crown_bounds(net, region)
    assert_holds(bounds, net(points_in(region, 4)))
    assert all(isinstance(layer.terms[0][1], Conv) for layer in net.layers[1:3])
    smaller = reduce_network(net, region, bounds, torch.ones(2, dtype=torch.bool), NEVER).network
    assert sum(operator.weight.numel() for layer in smaller.layers for _, operator in layer.terms) < 10**6


class Exported(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6(), nn.MaxPool2d(2)
        )
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding="same"), nn.LeakyReLU(), nn.Dropout())
        self.head = nn.Sequential(
            nn.Linear(32, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3), nn.Softmax(1)
        )

    def forward(self, x):
        x = self.stem((x - 0.5) / 0.25)
        x = nn.functional.pad(x + self.block(x), (1, 1, 1, 1))[:, :, 1:-1, 1:-1]
        x = torch.cat([nn.functional.avg_pool2d(x, 2), x[:, :, ::2, ::2] - x.mean((2, 3), keepdim=True)], 1)
        return self.head(x.view(x.size(0), -1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_torch_exports_with_a_fixed_batch(tmp_path, dynamo):
    torch.manual_seed(0)
    torch.onnx.export(
        Exported().eval(), (torch.zeros(4, 1, 8, 8),), tmp_path / "m.onnx", dynamo=dynamo, verbose=False
    )
    preflight(load(tmp_path / "m.onnx"))
    assert_matches_runtime(load(tmp_path / "m.onnx"), (1, 1, 8, 8))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("axes", [1, 2])
def test_keras_exports(tmp_path, monkeypatch, axes):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)

    def layer(name, *settings, **options):
        return getattr(keras.layers, name.format(axes))(*settings, **options)

    shape = (*[8] * axes, 3)
    x = keras.Input(shape)
    y = layer("Conv{}D", 4, 3, strides=2, padding="same", activation="relu")(layer("Rescaling", 2, -1)(x))
    y = layer("ReLU", 6)(layer("BatchNormalization")(y)) + y
    y = layer("MaxPooling{}D", 2, 1)(layer("ZeroPadding{}D")(layer("LeakyReLU")(y)))
    y = layer("AveragePooling{}D", 2)(y)
    y = layer("Concatenate")([layer("Flatten")(y), layer("GlobalAveragePooling{}D")(y)])
    model = keras.Model(x, layer("Dense", 3, "softmax")(layer("Dropout", 0.5)(layer("Dense", 5, "tanh")(y))))
    model(np.zeros((1, *shape), np.float32))
    model.export(tmp_path / "m.onnx", format="onnx", verbose=False)
    assert_matches_runtime(load(tmp_path / "m.onnx"))


def test_real_models(shared_data):
    paths = sorted((shared_data / "models").glob("*.onnx"))
    assert paths
    for path in paths:
        assert_matches_runtime(read_onnx(path))


def branch(g, name):
    node = helper.make_node(name, [g.x], [name])
    return helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])


def test_a_constant_condition_is_followed():
    g = Graph(*ROW)
    assert_matches_runtime(
        g.model(g.If(np.array(False), then_branch=branch(g, "Relu"), else_branch=branch(g, "Neg")))
    )


@pytest.mark.parametrize(
    ("operator", "body"),
    [
        ("Invented", lambda g: g.Invented(g.x)),
        ("Mul", lambda g: g.Mul(g.x, g.x)),
        ("Div", lambda g: g.Div(1.0, g.x)),
        ("Cast", lambda g: g.Cast(g.x, to=TensorProto.INT32)),
        ("Relu", lambda g: g.Relu(g.x, domain="custom")),
        ("Dropout", lambda g: g.Dropout(g.x, 0.5, np.array(True))),
        ("RandomNormal", lambda g: g.Add(g.x, g.RandomNormal(shape=[4]))),
        ("Resize", lambda g: g.Resize(g.x, "", [1.0, 2.0], mode="linear")),
        ("If", lambda g: g.If(g.x, then_branch=branch(g, "Relu"), else_branch=branch(g, "Neg"))),
    ],
)
def test_an_unsupported_node_is_named(operator, body):
    g = Graph(*ROW)
    with pytest.raises(Unsupported, match=rf"node '{operator.lower()}0' \(operator {operator}, opset 17\)"):
        preflight(g.model(body(g)))


def test_a_weight_that_is_not_finite_is_refused():
    g = Graph(*ROW)
    with pytest.raises(Unsupported, match="NaN"):
        preflight(g.model(g.MatMul(g.x, w(4, 2) * [1, np.nan])))
