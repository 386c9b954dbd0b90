"""Each method's own arithmetic, against values worked out by hand."""

from functools import partial

import numpy as np
import pytest
import torch
from known_models import attack, linear, notes, random_images, small_convnet, subject_for, survivors
from pytest import approx

from proofmark.components.attacks.adaptive_steps import checkpoints
from proofmark.components.attacks.ascent import ascend, read
from proofmark.components.attacks.boundary import move_to_plane
from proofmark.components.attacks.losses import dlr, targeted_dlr
from proofmark.components.attacks.methods.newtonfool import NewtonFool
from proofmark.components.attacks.region import Region
from proofmark.components.problems.classification import Classification
from proofmark.components.problems.regression import Regression
from proofmark.components.threat import size


def value(x):
    return 3 * x[:, :1] + 4 * x[:, 1:]


@pytest.mark.parametrize(("norm", "point"), [("linf", (0.4, 0.4)), ("l2", (0.44, 0.42)), ("l1", (0.5, 0.4))])
@pytest.mark.parametrize("method", [{"method": "fgsm"}, {"method": "bim", "steps": 1, "step_size": 1}])
def test_one_full_step(method, norm, point):
    subject = subject_for(lambda x: linear(x) - torch.tensor([0.9, 0]), [[0.5, 0.5]], [0])
    assert attack(subject, **method, norm=norm, eps=0.1)[0].examples[0] == approx(point, abs=1e-6)


def test_projection_onto_the_l1_ball():
    region = Region.around(torch.zeros(1, 2), "l1", 1.0, -9, 9)
    assert region.project(torch.tensor([[0.8, 0.6]]))[0].tolist() == approx([0.6, 0.4], abs=1e-5)


def test_deepfool_as_published():
    (found,) = attack(subject_for(linear, [[0.5, 0.5]], [0]), "deepfool", norm="l2", steps=1, refine=0)
    assert found.examples[0] == approx([0.3776, 0.3368], abs=1e-4)
    assert found.rows["distance"][0] == approx(0.204, abs=1e-4)


@pytest.mark.parametrize("method", ["deepfool", "newtonfool", "fab"])
def test_minimum_norm_attacks_report_each_distance(method):
    subject = subject_for(linear, [[0.5, 0.5], [0.5, 0.375], [0.1, 0.1]], [0, 0, 0])
    (found,) = attack(subject, method, norm="l2")
    assert found.level is None
    assert found.rows["distance"].tolist() == approx([0.2, 0.1, 0], abs=1.5e-3)


def test_the_first_step_of_newtonfool():
    x, y = torch.tensor([[0.5, 0.5]]), torch.tensor([0])

    def objective(_, points, with_gradient):
        return read(linear, points, Classification().attack_loss, y, with_gradient)

    point = ascend(
        objective, Region.around(x, "l2", np.inf, 0, 1), x, 1, partial(NewtonFool().step, 0.5)
    ).point
    assert point[0].tolist() == approx([0.495757, 0.494343], abs=1e-6)


def test_apgd_checkpoints():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (1000, 5)])
def test_ratio_losses(factor, shift):
    logits = torch.tensor([[3.0, 1, 0, -1]]) * factor + shift
    assert dlr(logits, torch.tensor([0])).item() == approx(-2 / 3)
    assert targeted_dlr(logits, torch.tensor([[0, 1]])).item() == approx(-4 / 7)


@pytest.mark.parametrize("loss", ["dlr", "targeted"])
def test_a_replaced_loss_is_named(loss):
    found = attack(subject_for(linear, [[0.5, 0.5]], [0]), "apgd", loss=loss, eps=[0.1, 0.15])
    assert survivors(found) == [1, 0]
    assert "plain margin" in notes(found)


def test_the_move_to_a_plane_keeps_to_the_range():
    x = torch.tensor([[0.1, 0.8]])
    region = Region.around(x, "linf", np.inf, 0, 1)
    move = move_to_plane(region, x, torch.tensor([[3.0, 4.0]]), torch.tensor([-1.0]))
    assert size(move, "linf").item() == approx(0.175)


def test_square_stays_on_the_corners():
    x = 0.2 + 0.6 * random_images()
    (found,) = attack(subject_for(small_convnet(), x), "square", eps=0.1, queries=100)
    assert found.examples
    for index, example in found.examples.items():
        assert np.abs(example - x[index]) == approx(0.1, abs=1e-6)


@pytest.mark.parametrize("method", ["fgsm", "bim", "pgd", "apgd", "square", "strong"])
def test_a_linear_regressor_moves_by_its_exact_worst_case(method):
    subject = subject_for(
        value, [[0.5, 0.5], [0.05, 0.05]], [[3.5], [0.35]], problem=Regression(tolerance=0.5)
    )
    small, large = attack(subject, method, eps=[0.05, 0.1], **({"queries": 50} if method == "square" else {}))
    assert large.rows["absolute_error"].tolist() == approx([0.7, 0.7], abs=1e-5)
    assert survivors([small, large]) == [2, 0]


def test_a_regressor_with_two_outputs_that_pull_apart():
    subject = subject_for(lambda x: torch.cat([value(x), -value(x)], 1), [[0.5, 0.5]], problem=Regression())
    assert attack(subject, "pgd", eps=0.1)[0].rows["absolute_error"][0] == approx(0.7, abs=1e-5)


@pytest.mark.parametrize(("outputs", "gradients"), [(1, False), (4, True)])
def test_every_side_of_every_output_is_tried(outputs, gradients):
    weights = torch.tensor(np.random.default_rng(0).choice([-1.0, 1.0], (20, outputs)), dtype=torch.float32)
    x = torch.full((10, 20), 0.5)
    subject = subject_for(
        lambda x: x @ weights, x, x @ weights - 0.3, problem=Regression(2.2), gradients=gradients
    )
    assert survivors(attack(subject, "strong", eps=[0.09, 0.1])) == [10, 0]


@pytest.mark.parametrize("method", ["fgsm", "pgd", "apgd"])
def test_a_regressors_nan_is_its_worst_answer(method):
    subject = subject_for(lambda x: (x - 0.5).sqrt(), [[0.55]], problem=Regression(0.5))
    assert survivors(attack(subject, method, eps=0.1)) == [0]
