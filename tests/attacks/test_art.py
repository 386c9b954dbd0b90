"""ART's attacks by name, and ART as an independent reference."""

import numpy as np
import pytest
from known_models import attack, linear, random_images, small_convnet, subject_for, survivors, threshold
from torch import nn

from proofmark import InputError
from proofmark.components.attacks.art_bridge import _classifier, art_attacks, parameters_of
from proofmark.components.attacks.methods.art import UNFIT
from proofmark.components.problems.regression import Regression

SHORT = {
    "max_iter": 4,
    "max_eval": 50,
    "init_eval": 10,
    "binary_search_steps": 1,
    "nb_steps": 3,
    "nb_restarts": 1,
    "nb_random_init": 1,
    "nb_parallel": 8,
    "query_limit": 100,
    "k": 5,
    "num_trial": 10,
    "steps": 3,
}
FITTING = sorted(set(art_attacks()) - set(UNFIT) - {"BrendelBethgeAttack"})  # That one compiles for a minute.


@pytest.mark.parametrize("name", FITTING)
def test_each_fitting_attack_runs_and_is_judged(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = name == "LowProFool"
    subject = (
        subject_for(linear, [[0.5, 0.5]] * 2) if table else subject_for(small_convnet(), random_images(2))
    )
    parameters = {key: value for key, value in SHORT.items() if key in parameters_of(name)}
    norm = "l2" if table else "linf"
    (found,) = attack(subject, f"art:{name}", norm=norm, eps=0.5, parameters=parameters)
    assert sorted(found.examples) == found.rows["index"][~found.rows["correct"]].tolist()
    for index, example in found.examples.items():
        assert np.abs(example - subject.data.read(index)).max() <= 0.5
    assert not list(tmp_path.iterdir())


def test_the_unfit_are_all_real():
    assert set(UNFIT) <= set(art_attacks())


def test_a_budget_is_passed_on_and_a_distance_is_read_back():
    subject = subject_for(linear, [[0.5, 0.5]], [0])
    assert survivors(attack(subject, "art:ProjectedGradientDescent", eps=[0.14, 0.145])) == [1, 0]
    assert survivors(
        attack(subject, "art:DeepFool", norm="l2", eps=[0.19, 0.21], parameters={"epsilon": 0.01})
    ) == [1, 0]


def test_a_model_with_scores_alone_gets_the_attacks_that_need_no_more():
    subject = subject_for(threshold, [[0.7]], [0], gradients=False)
    assert survivors(attack(subject, "art:HopSkipJump", eps=[0.19, 0.6], parameters={"max_iter": 2})) == [
        1,
        0,
    ]
    with pytest.raises(InputError, match="art:DeepFool fails on this model"):
        attack(subject, "art:DeepFool")


def test_a_regressor_is_attacked():
    subject = subject_for(lambda x: 3 * x[:, :1] + 4 * x[:, 1:], [[0.5, 0.5]], [[3.4]], problem=Regression())
    (found,) = attack(subject, "art:FastGradientMethod", eps=0.1)
    assert found.rows["absolute_error"][0] == pytest.approx(0.8, abs=1e-5)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("art:deepfol", {}, "Did you mean 'DeepFool'"),
        ("art:DeepFool", {"parameters": {"max_itr": 1}}, "Did you mean 'max_iter'"),
        ("art:DeepFool", {"target": 1}, "cannot aim"),
        ("art:SquareAttack", {}, "needs budgets"),
    ],
)
def test_bad_settings_are_refused(method, settings, message):
    with pytest.raises(InputError, match=message):
        attack(subject_for(threshold, [[0.7]], [0]), method, **settings)


@pytest.mark.parametrize(("norm", "order", "eps"), [("linf", np.inf, 0.03), ("l2", 2, 0.3)])
def test_fgsm_agrees_with_art(norm, order, eps):
    from art.attacks.evasion import FastGradientMethod
    from art.estimators.classification import PyTorchClassifier

    network, x = small_convnet(), random_images().astype(np.float32)
    subject = subject_for(network, x)
    (ours,) = attack(subject, "fgsm", norm=norm, eps=eps, precision="float32")
    model = PyTorchClassifier(
        network, nn.CrossEntropyLoss(), x.shape[1:], 5, clip_values=(0, 1), device_type="cpu"
    )
    theirs = FastGradientMethod(model, norm=order, eps=eps).generate(x, subject.data.y)
    assert np.flatnonzero(model.predict(theirs).argmax(1) != subject.data.y).tolist() == sorted(ours.examples)
    assert all(np.allclose(example, theirs[index], atol=1e-5) for index, example in ours.examples.items())


def test_the_gradient_of_each_samples_own_class_is_arts():
    from art.estimators.classification import PyTorchClassifier

    network, x, classes = small_convnet(), random_images(4).astype(np.float32), np.array([3, 0, 3, 1])
    ours, theirs = (
        kind(network, nn.CrossEntropyLoss(), x.shape[1:], 5, device_type="cpu").class_gradient(x, classes)
        for kind in (_classifier(), PyTorchClassifier)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
