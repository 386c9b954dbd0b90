"""Models that a careless tool reports as more robust than they are."""

from copy import deepcopy

import numpy as np
import onnx2pytorch
import pytest
import torch
from intake.kit import (
    BUDGETS,
    CURVE,
    FIVE,
    UNIT,
    Apply,
    attack,
    check,
    curve,
    linear,
    save_graph,
    save_onnx,
    survivors,
    threshold,
    warned,
)
from onnx import TensorProto
from onnx.helper import make_node
from torch import nn

from proofmark.components.assessment.clean import run_clean
from proofmark.components.errors import InputError, Unsupported

THRESHOLD = {"w": np.array([[1, -1]], np.float32), "b": np.array([-0.5, 0.5], np.float32)}
DENSE = [make_node("MatMul", ["flat", "w"], ["product"]), make_node("Add", ["product", "b"], ["y"])]


@pytest.fixture(params=["onnx", "torch"])
def shipped(request, tmp_path):
    def ship(module, shape=(1,)):
        return save_onnx(module, shape, tmp_path / "m.onnx") if request.param == "onnx" else module

    return ship


@pytest.mark.parametrize("scale", [1, 10_000])
@pytest.mark.parametrize(
    ("last", "kind"),
    [(nn.Identity(), "logits"), (nn.Softmax(1), "probabilities"), (nn.LogSoftmax(1), "log-probabilities")],
)
def test_m1_every_kind_of_output_gives_the_exact_curve_also_when_saturated(shipped, last, kind, scale):
    subject, findings = check(shipped(threshold(last, scale=scale)), FIVE, UNIT)
    assert findings.facts["Output"] == f"2 {kind}"
    assert curve(subject) == CURVE
    assert subject.model.scores(torch.tensor(FIVE[0])).isfinite().all()
    assert run_clean(subject).rows["confidence"][1] == pytest.approx(0.599 if scale == 1 else 1, abs=1e-3)


@pytest.mark.parametrize("declared", [{}, {"output": "probabilities"}])
def test_m1_a_proof_keeps_sigmoids_for_each_class_since_they_can_tie(shipped, declared):
    subject, _ = check(shipped(threshold(nn.Sigmoid(), scale=10_000)), FIVE, UNIT | declared)
    assert "Sigmoid" in {node.op_type for node in subject.model.graph().graph.node}


def test_m1_saturated_sigmoids_for_each_class_still_give_gradients(shipped):
    subject, _ = check(shipped(threshold(nn.Sigmoid(), scale=10_000)), FIVE, UNIT)
    assert survivors(attack(subject, BUDGETS)) == CURVE


def test_m1_a_saturated_pair_of_one_minus_p_and_p(shipped):
    pair = Apply(lambda p: torch.cat([1 - p, p], 1))
    subject, _ = check(shipped(nn.Sequential(linear([[-1e4]], [5e3]), nn.Sigmoid(), pair)), FIVE, UNIT)
    assert curve(subject) == CURVE


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(("last", "scale"), [(nn.Identity(), 1), (nn.Sigmoid(), 1), (nn.Sigmoid(), 70)])
def test_m2_a_single_score_is_cut_at_the_right_place(shipped, last, scale, flat):
    model = nn.Sequential(linear([[scale]], [-0.5 * scale]), last, nn.Flatten(0) if flat else nn.Identity())
    subject, findings = check(shipped(model), (np.array([[0.7]]), np.array([1])), UNIT)
    assert ("probability" if isinstance(last, nn.Sigmoid) else "logit") in findings.facts["Output"]
    assert curve(subject, [0, 0.15, 0.25]) == [1, 1, 0]


def test_m2_a_probability_that_no_sigmoid_gave(shipped):
    subject, _ = check(shipped(Apply(lambda x: x.clamp(0, 1))), (np.array([[0.7]]), np.array([1])), UNIT)
    assert curve(subject, [0, 0.15, 0.25]) == [1, 1, 0]


def test_m3_a_third_class_changes_nothing(shipped):
    subject, _ = check(shipped(linear([[1], [-1], [0]], [-0.5, 0.5, -1])), FIVE, UNIT)
    assert curve(subject) == CURVE


def test_m4_a_module_in_train_mode_is_evaluated_and_left_as_it_was():
    model = threshold(nn.BatchNorm1d(2), nn.Dropout(0.5), linear([[1, 0], [0, 1]], [0, 0])).train()
    model[3].eval().requires_grad_(False)
    model[0].weight.grad = torch.ones(2, 1)

    def state():
        gradients = [
            (p.requires_grad, None if p.grad is None else p.grad.tolist()) for p in model.parameters()
        ]
        values = {name: value.tolist() for name, value in model.state_dict().items()}
        return gradients, values, [layer.training for layer in model.modules()]

    before = state()
    for _ in range(2):
        subject, _ = check(model, FIVE, UNIT)
        assert not subject.model.random
        assert curve(subject) == CURVE
    with pytest.raises(InputError, match="fails on an input of shape"):
        check(model, (np.zeros((5, 3)), FIVE[1]))
    assert state() == before


def test_a_random_model_is_flagged_and_gets_no_graph():
    subject, findings = check(threshold(Apply(lambda z: z + 0.01 * torch.randn_like(z))), FIVE, UNIT)
    assert subject.model.random and warned(findings, "random")
    with pytest.raises(Unsupported, match="random"):
        subject.model.graph()


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("width", [1, -1])
def test_m5_a_batch_size_baked_into_a_reshape(tmp_path, batch, declared, width):
    nodes = [make_node("Reshape", ["x", "shape"], ["flat"]), *DENSE]
    weights = THRESHOLD | {"shape": np.array([batch, width])}
    subject, _ = check(
        save_graph(tmp_path / "m.onnx", nodes, [batch if declared else "n", 1], weights), FIVE, UNIT
    )
    assert curve(subject) == CURVE
    assert subject.model.module()(torch.rand(9, 1)).shape == (9, 2)


def test_m5_a_batch_size_that_cannot_be_freed_is_run_in_padded_chunks(tmp_path):
    nodes = [make_node("Add", ["x", "zeros"], ["flat"]), *DENSE]
    weights = THRESHOLD | {"zeros": np.zeros((4, 1), np.float32)}
    subject, _ = check(save_graph(tmp_path / "m.onnx", nodes, [4, 1], weights), FIVE, UNIT)
    assert survivors(attack(subject, BUDGETS)) == CURVE


@pytest.mark.parametrize("count_padding", [0, 1])
def test_m6_padded_pooling_converts_faithfully(tmp_path, count_padding):
    pool = {"kernel_shape": [2, 2], "pads": [1, 1, 1, 1], "count_include_pad": count_padding}
    nodes = [make_node("AveragePool", ["x"], ["pooled"], **pool), make_node("Flatten", ["pooled"], ["y"])]
    ones = torch.ones(2, 1, 2, 2)
    subject, _ = check(save_graph(tmp_path / "m.onnx", nodes, ["n", 1, 2, 2]), (ones, np.zeros(2)))
    assert subject.model.scores(ones)[0, 0] == (0.25 if count_padding else 1)
    torch.testing.assert_close(subject.model.module()(ones), subject.model.scores(ones))


@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(1)])
def test_m6_a_conversion_that_differs_is_refused_with_the_gap(tmp_path, monkeypatch, last):
    monkeypatch.setattr(onnx2pytorch, "ConvertModel", lambda proto: threshold(cut=0.503, scale=1000))
    subject, _ = check(save_onnx(threshold(last, scale=1000), (1,), tmp_path / "m.onnx"), FIVE, UNIT)
    with pytest.raises(Unsupported, match="differs from the model's own runtime by 3"):
        subject.model.module()


def test_m6_a_branch_on_the_input_is_never_frozen_into_a_graph():
    model = threshold(Apply(lambda z: -z if z.abs().max() > 0.49 else z))
    subject, _ = check(model, FIVE, UNIT)
    with pytest.raises(Unsupported, match="cannot be exported"):
        subject.model.graph()


def test_a_module_that_uses_view_or_works_in_place():
    network = nn.Sequential(Apply(lambda x: x.mul_(2).view(len(x), -1)), nn.Linear(48, 3))
    x = torch.rand(5, 3, 4, 4)
    subject, _ = check(network, (x, np.zeros(5)))
    module, strided = deepcopy(subject.model.module()), x.to(memory_format=torch.channels_last)
    torch.testing.assert_close(module(strided), subject.model.scores(x))
    torch.testing.assert_close(strided, x)


def test_a_softmax_over_the_batch_is_noticed():
    assert warned(check(threshold(nn.Softmax(0)), FIVE, UNIT)[1], "depends on the others")


def test_a_function_gives_scores_and_says_why_it_gives_no_more():
    subject, _ = check(lambda x: np.hstack([x - 0.5, 0.5 - x]), FIVE, UNIT)
    assert run_clean(subject).rows["correct"].sum() == 4
    for form in (subject.model.module, subject.model.graph):
        with pytest.raises(Unsupported, match="only scores"):
            form()


def test_a_model_of_8_bit_input_needs_its_range(tmp_path):
    nodes = [
        make_node("Cast", ["x"], ["cast"], to=TensorProto.FLOAT),
        make_node("Flatten", ["cast"], ["flat"]),
        *DENSE,
    ]
    weights = THRESHOLD | {"b": np.array([-127.5, 127.5], np.float32)}
    path = save_graph(tmp_path / "m.onnx", nodes, ["n", 1, 1, 1], weights, kind=TensorProto.UINT8)
    data = (np.array([128, 127], np.uint8).reshape(2, 1, 1, 1), np.array([0, 1]))
    with pytest.raises(InputError, match=r"\[0, 255\]"):
        check(path, data)
    assert run_clean(check(path, data, {"input_range": [0, 255]})[0]).rows["correct"].all()


def test_a_double_precision_model(tmp_path):
    model = nn.Sequential(Apply(torch.Tensor.double), threshold().double())
    assert curve(check(model, FIVE, UNIT)[0]) == CURVE


def test_of_several_outputs_the_scores_must_be_named(tmp_path):
    nodes = [make_node("Relu", ["x"], ["flat"]), *DENSE]
    path = save_graph(tmp_path / "m.onnx", nodes, ["n", 1], THRESHOLD, outputs=("flat", "y"))
    both = threshold(Apply(lambda z: (-z, z)))
    for model, name in ((path, "y"), (both, "1")):
        with pytest.raises(InputError, match="output_name"):
            check(model, FIVE)
        assert curve(check(model, FIVE, UNIT | {"output_name": name})[0]) == CURVE


@pytest.mark.parametrize(
    ("model", "labels", "settings", "message"),
    [
        (threshold(), FIVE[1], {"output": "probabilities"}, "answers are logits"),
        (linear([[1]], [0]), np.array([0, 1, 2, 0, 1]), {}, "Set problem"),
        (linear([[1]], [0]), None, {}, "Set problem"),
        (threshold(), FIVE[0], {}, "gives 2 value"),
        (threshold(Apply(lambda z: z * torch.nan)), FIVE[1], {}, "NaN to every sample"),
        (threshold(), FIVE[1], {"normalize": {"mean": [0, 0, 0]}}, "has 3 values"),
        (threshold(), FIVE[1], {"classes": ["a", "b", "c"]}, "lists 3 labels"),
    ],
)
def test_what_is_unclear_or_contradictory_is_refused(model, labels, settings, message):
    with pytest.raises(InputError, match=message):
        check(model, (FIVE[0], labels), settings)
