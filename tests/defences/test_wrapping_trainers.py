"""Lipschitz networks, purifiers and ensembles, judged on held-out data."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from defences.defence_kit import MLP, accuracy, digits, fit, on_test_set, plain
from known_models import Function, attack, subject_for, survivors, threshold
from pydantic import ValidationError

from proofmark.components.attacks.ascent import ascend, fixed_steps, read
from proofmark.components.attacks.region import Region
from proofmark.components.data.sampling import split
from proofmark.components.defences.ensemble import Ensemble
from proofmark.components.defences.purifier import diffusion_deviation, signal_share
from proofmark.components.defences.smoothed import Smoothed
from proofmark.components.intake.format_check import check_formats
from proofmark.components.models.load import open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.perturbations.disturbance import Disturbance
from proofmark.components.perturbations.methods.weather import Snow
from proofmark.components.perturbations.scene import Scene
from proofmark.components.problems.classification import Classification
from proofmark.components.problems.regression import Regression
from proofmark.components.threat import Domain
from proofmark.components.training.course import Course
from proofmark.components.training.export import export_network
from proofmark.components.training.loop import standing
from proofmark.components.training.methods.ensemble import EnsembleTraining
from proofmark.components.training.methods.lipschitz import LipschitzNetwork, LipschitzTraining
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.lipschitz.constants import Steepness
from proofmark.components.verification.questions import Certificate

SMALL = {"method": "lipschitz", "hidden": [64, 64]}


def exported(network, folder, data=None):
    """As a later run would open it."""
    data = data or digits()[1].subset(slice(200))
    export_network(network, data, folder, for_torch=False)
    settings = ModelSettings(path=folder / "model.onnx")
    source = open_model(settings, trust_code=False)
    return check_formats(source, settings, data, problem=None, tolerance=0.5, device="cpu")[0]


def certified(subject, **question):
    return Certificate(**question).certify(subject, Domain(0, 1))[-1].rows


def robust(network, eps=0.1):
    return survivors(attack(on_test_set(network, 200), "apgd", eps=eps, steps=20))[0] / 200


def test_a_lipschitz_network_is_certified_where_a_plain_one_is_not(tmp_path):
    subject = exported(
        fit("lipschitz", architecture=SMALL, eps=0.5, epochs=15, learning_rate=0.01).network, tmp_path
    )
    assert {node.op_type for node in subject.model.graph().graph.node} >= {"Gemm", "Min", "Max"}
    rows = certified(subject, method="lipschitz", eps=0.5)
    assert (
        rows.correct.mean()
        > 0.2 + certified(exported(plain(), tmp_path), method="lipschitz", eps=0.5).correct.mean()
    )
    [attacked] = attack(subject, "deepfool", norm="l2")
    assert (attacked.rows.distance >= rows.proven_radius).all()


@pytest.mark.parametrize("shape", [(5,), (2, 19), (3, 11, 18)])
def test_the_graph_of_the_architecture_has_constant_one(shape, tmp_path):
    network = LipschitzNetwork(width=4, hidden=[8]).build(shape, 3)
    for weight in network.parameters():
        weight.data += 0.3 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    export_network(network.eval(), subject_for(network, np.ones((2, *shape))).data, tmp_path, for_torch=False)
    constants = Steepness(onnx.load(tmp_path / "model.onnx"), shape).of(torch.eye(3).double())
    assert constants.tolist() == pytest.approx([1] * 3, abs=1e-3)


def test_lipschitz_training_takes_no_other_architecture():
    with pytest.raises(ValidationError, match="'lipschitz' only"):
        LipschitzTraining(eps=1, architecture="mlp")


def test_a_purifier_removes_snow_and_leaves_the_model_as_it_was():
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(1), plain()).eval()
    trained = fit(
        "purifier",
        model,
        perturbations={"method": "snow", "levels": 0.3},
        width=8,
        epochs=12,
        learning_rate=0.01,
    )
    snow = Disturbance(Snow(levels=0.3), Scene(digits()[1]), 5)
    before, after = (accuracy(one, lambda batch: snow(batch, 0.3)) for one in (model, trained.network))
    assert after > before + 0.1 and accuracy(trained.network) > accuracy(model) - 0.05
    torch.testing.assert_close(trained.network.model.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert onnx.load_from_string(trained.files["purifier.onnx"]).graph.node


def test_a_purifier_helps_against_an_attack_on_the_whole():
    trained = fit("purifier", plain(), eps=0.1, steps=2, width=8, epochs=10, learning_rate=0.01)
    assert robust(trained.network) > robust(plain()) + 0.1


def test_a_denoiser_is_trained_and_exported_before_a_model_from_onnx(tmp_path):
    (tmp_path / "whole").mkdir()
    bare = exported(plain(), tmp_path)
    whole = fit(
        "purifier", bare.model.module(), diffusion_step=150, width=8, epochs=6, learning_rate=0.01
    ).network
    x, sigma = bare.data.batch(slice(None)).x, diffusion_deviation(150, 1)
    noisy = x + sigma * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        restored = whole.purifier(noisy)
    assert (restored - x).square().mean() < 0.6 * sigma**2
    found = exported(whole, tmp_path / "whole").model.scores(noisy)
    torch.testing.assert_close(found, bare.model.scores(restored), atol=1e-3, rtol=1e-3)


def test_the_diffusion_schedule():
    assert signal_share(150) == pytest.approx(0.788, abs=5e-4)
    assert diffusion_deviation(150, 2) == pytest.approx((0.212 / 0.788) ** 0.5, abs=1e-3)


def test_a_rounding_purifier_seems_robust_to_plain_gradients_and_falls_to_our_attack():
    network = Function(lambda x: plain()((x * 16).round() / 16))
    batch, loss = digits()[1].batch(slice(200)), Classification().attack_loss
    region = Region.around(batch.x, "linf", 0.2, 0, 1)
    naive = ascend(
        lambda _, x, slope: read(network, x, loss, batch.y, slope), region, batch.x, 10, fixed_steps(0.05)
    )
    assert (network(naive.best_point).argmax(1) == batch.y).float().mean() > 0.9
    assert robust(network, 0.2) < 0.1


def fixed(*rows):
    return [Function(lambda x, row=row: torch.tensor([row]).log()) for row in rows]


def test_the_vote_and_the_mean_can_differ():
    members = fixed((0.6, 0.4), (0.6, 0.4), (0.1, 0.9))
    assert Ensemble(members, [1] * 3, "vote", False)(None).argmax() == 0
    assert Ensemble(members, [1] * 3, "mean", False)(None).exp().tolist() == [
        pytest.approx([1.3 / 3, 1.7 / 3])
    ]
    assert Ensemble(members, [3, 3, 1], "mean", False)(None).argmax() == 0


@pytest.mark.parametrize("count", [3, 4, 5])
def test_a_majority_always_wins_the_vote(count):
    logits = torch.randn(count, 500, 3, generator=torch.Generator().manual_seed(count))
    members = [Function(lambda x, own=own: own) for own in logits]
    votes = torch.nn.functional.one_hot(logits.argmax(2)).sum(0)
    clear = votes.amax(1) > count / 2
    assert torch.equal(
        Ensemble(members, [1] * count, "vote", False)(None).argmax(1)[clear], votes.argmax(1)[clear]
    )


def test_an_ensemble_is_attacked_whole_through_its_export(tmp_path):
    members = [{"method": "multi_attack", "steps": 3}, "label_smoothing", {"method": "noise", "sigma": 0.2}]
    members += [{"method": "purifier", "width": 4, "steps": 2}]
    whole = fit("ensemble", architecture=MLP, members=members, eps=0.1, epochs=6, learning_rate=0.02).network
    for whole.combine in ("mean", "vote"):
        subject = exported(whole, tmp_path)
        clean, attacked, overwhelmed = survivors(attack(subject, "apgd", eps=[0, 0.1, 0.3], steps=20))
        assert clean > 175 and attacked / 200 > robust(plain()) + 0.05 and overwhelmed == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": ["pgd"]}, "at least two"),
        ({"members": ["pgd", "noise"]}, "member 2: sigma"),
        ({"members": ["pgd", "vanila"]}, "Did you mean 'vanilla'"),
        ({"members": ["pgd", "vanilla"], "weights": [1]}, "one for each"),
    ],
)
def test_bad_ensembles(settings, message):
    with pytest.raises(ValidationError, match=message):
        EnsembleTraining(eps=0.1, **settings)


def test_a_finished_model_stands_by_the_same_attack_whatever_trained_it():
    x = np.random.default_rng(0).random((400, 1))
    course = Course(subject_for(threshold, x, (x[:, 0] < 0.5).astype(int)).data, Classification())
    layer = torch.nn.Linear(1, 2)
    layer.load_state_dict({"weight": torch.tensor([[9.0], [-9.0]]), "bias": torch.tensor([-4.5, 4.5])})
    held_out = split(course.data, 0.1, 0)[1].batch(slice(None)).x
    beyond_reach = float(((held_out - 0.5).abs() > 0.2).double().mean())
    for method in ("purifier", "ensemble", "certified"):
        assert standing(Trainer.named(method)(eps=0.2), layer, course).validation_accuracy == beyond_reach


@pytest.mark.parametrize("method", ["lipschitz", "purifier", "ensemble"])
def test_regression_on_a_table(method, tmp_path):
    x = np.random.default_rng(0).random((600, 3))
    data = subject_for(threshold, x, 10 + x[:, :1] + x[:, 1:2], problem=Regression()).data
    architecture = SMALL if method == "lipschitz" else MLP
    settings = {"architecture": architecture, "eps": 0.02, "epochs": 10, "learning_rate": 0.01}
    network = fit(method, data=data.subset(slice(500)), problem=Regression(), **settings).network
    subject = exported(network, tmp_path, replace(data.subset(slice(500, None)), classes=()))
    batch = subject.data.batch(slice(None))
    assert (subject.model.scores(batch.x) - batch.y).abs().mean() < 0.1


def test_the_smoothed_model_predicts_or_abstains():
    smoothed = Smoothed(lambda x: np.hstack([x - 0.5, 0.5 - x]), sigma=0.25, seed=0)
    assert [smoothed.predict([value]) for value in (0.7, 0.5, 0.3)] == [0, None, 1]
    assert Smoothed(lambda x: x**3, sigma=1, draws=20_000, seed=0).median([1.0]) == pytest.approx(
        [1], abs=0.1
    )
