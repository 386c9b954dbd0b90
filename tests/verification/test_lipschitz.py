"""Lipschitz certificates: known answers, and bounds that no measurement may exceed."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from verification.networks import SUM, Graph, L, dense, random_dense, subject

from proofmark.components.errors import Unsupported
from proofmark.components.models.onnx_runtime import OnnxRuntime
from proofmark.components.problems.regression import Regression
from proofmark.components.threat import Domain
from proofmark.components.verification.graph.operators import Conv
from proofmark.components.verification.lipschitz.constants import Steepness
from proofmark.components.verification.lipschitz.norms import operator_norm
from proofmark.components.verification.questions import Certificate

ANYWHERE = Domain()


def rows(target, domain=ANYWHERE, **question):
    return Certificate(**{"method": "lipschitz", "eps": 0.1} | question).certify(target, domain)[-1].rows


def radius(*arguments, **question):
    return rows(*arguments, **question).proven_radius[0]


def constants(model, shape):
    steepness = Steepness(model, shape)
    return steepness.of(torch.eye(steepness.network.outputs).double())


def test_exact_radii():
    assert 0.7070 < radius(subject(dense((np.eye(2), [0, 0])), [[1, 0]], [0])) < 0.5**0.5
    assert 0.1999 < radius(subject(L, [[0.5, 0.5]], [0])) < 0.2
    assert radius(subject(L, [[0.5, 0.5]], [0]), norm="linf") == pytest.approx(0.2 / 2**0.5, abs=1e-4)
    scaled = Domain(scale=torch.tensor([0.3, 0.4]).double())
    assert 0.5999 < radius(subject(SUM, [[0.4, 0.4]], [0]), scaled) < 0.6001


def test_verdicts():
    found = rows(subject(L, [[0.5, 0.5], [0.4, 0.4], [0.1, 0.1], [0.5, 0.25]], [0] * 4))
    assert found.verdict.tolist() == ["proven", "open", "broken", "open"]
    assert found.correct.tolist() == [True, False, False, False]


def test_normalisation_counts():
    g = Graph("N", 2)
    model = g.model(g.Gemm(g.Relu(g.Div(g.x, [0.1, 0.1])), np.eye(2)))
    assert constants(model, (2,)).tolist() == pytest.approx([10, 10])


def test_a_kernels_norm_is_not_its_convolutions():
    conv = Conv(torch.ones(1, 1, 3, 3).double(), (1, 8, 8), padding=(1, 1, 1, 1))
    assert operator_norm(conv) == pytest.approx(9)


PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))


@given(PAIRS, PAIRS, PAIRS, st.tuples(*[st.integers(0, 2)] * 4), st.sampled_from([1, 2]), st.integers(0, 99))
def test_a_convolutions_bound_is_above_its_matrixs_norm(kernel, stride, dilation, padding, groups, seed):
    weight = torch.randn(4, 2, *kernel, generator=torch.Generator().manual_seed(seed)).double()
    conv = Conv(weight, (2 * groups, 7, 8), stride, padding, dilation, groups)
    assume(min(conv.output_shape) > 0)
    exact = torch.linalg.matrix_norm(conv.forward(torch.eye(112 * groups).double()), 2)
    assert exact <= operator_norm(conv) <= 3 * exact


def group_sort(g, x):
    first, second = g.Slice(x, [0], [2], [1]), g.Slice(x, [2], [4], [1])
    return g.Concat(g.Min(first, second), g.Max(second, first), axis=1)


def test_orthogonal_layers_and_group_sort_have_constant_one():
    g, random = Graph("N", 4), np.random.default_rng(0)
    value = g.x
    for _ in range(5):
        value = group_sort(g, g.Gemm(value, np.linalg.qr(random.normal(size=(4, 4)))[0]))
    assert constants(g.model(value), (4,)).tolist() == pytest.approx([1] * 4, abs=1e-5)


STEPS = {
    "relu": lambda g, x: g.Relu(x),
    "tanh": lambda g, x: g.Tanh(x),
    "sigmoid": lambda g, x: g.Sigmoid(x),
    "abs": lambda g, x: g.Abs(x),
    "leaky": lambda g, x: g.LeakyRelu(x, alpha=0.2),
    "clip": lambda g, x: g.Clip(x, -1.0, 1.0),
    "sort": group_sort,
    "residual": lambda g, x: g.Add(x, g.Relu(x)),
    "maximum of two branches": lambda g, x: g.Max(g.Relu(x), g.Mul(x, -2.0)),
    "twice the same maximum": lambda g, x: g.Concat(*[g.Max(x, g.Neg(x))] * 2, axis=1),
    "overlapping pool": lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "average": lambda g, x: g.AveragePool(x, kernel_shape=[2, 2]),
    "reflection": lambda g, x: g.Pad(x, [0, 0, 2, 2] * 2, mode="reflect"),
}


@pytest.mark.parametrize("step", STEPS)
def test_no_gradient_is_steeper_than_the_bound(step):
    g, random = Graph("N", 2, 4, 4), np.random.default_rng(1)
    inner = STEPS[step](g, g.Conv(g.x, random.normal(size=(4, 2, 2, 2))))
    model = g.model(g.Flatten(g.Relu(inner)))
    steepness, x = (
        Steepness(model, (2, 4, 4)),
        torch.randn(50, 32, generator=torch.Generator().manual_seed(0)),
    )
    expected = OnnxRuntime(model)(x.view(-1, 2, 4, 4).numpy())
    np.testing.assert_allclose(steepness.network(x.double()), expected, atol=1e-4)
    slopes = OnnxRuntime(model)((x[:, None] + 1e-2 * torch.eye(32)).view(-1, 2, 4, 4).numpy())
    jacobians = (slopes.reshape(50, 32, -1) - expected[:, None]) / 1e-2
    assert np.linalg.norm(jacobians, 2, (1, 2)).max() <= 1.01 * constants(model, (2, 4, 4)).min()


@pytest.mark.parametrize("seed", range(3))
def test_no_complete_method_breaks_what_it_proves(seed):
    model, x = random_dense(seed, (2, 6, 6, 3)), np.random.default_rng(seed).random((1, 2), np.float32)
    target = subject(model, x, OnnxRuntime(model)(x).argmax(1))
    proven = radius(target, norm="linf")
    assert proven > 0
    assert Certificate(method="mip", eps=proven).certify(target, ANYWHERE)[0].rows.verdict[0] == "proven"


def test_regression():
    [row] = rows(subject(dense(([[3, 4]], [0])), [[0.5, 0.5]], [[3.5]], Regression(1))).itertuples()
    assert 2.999 < row.output_lower < 3 and 4 < row.output_upper < 4.001
    assert row.verdict == "proven" and 0.1999 < row.proven_radius < 0.2 and 0.5 < row.absolute_error < 0.501


def test_refusals():
    g = Graph("N", 2)
    with pytest.raises(Unsupported, match="Exp"):
        rows(subject(g.model(g.Exp(g.x)), [[1, 0]], [0]))
    with pytest.raises(Unsupported, match="differ"):
        rows(subject(L, [[0.5, 0.5]], [0], scores=lambda x: 1 - x * torch.tensor([0, 1])))
