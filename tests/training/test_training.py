"""Trainers are judged by what they do to a model."""

import numpy as np
import pytest
import torch
from known_models import attack, random_images, small_convnet, subject_for, survivors
from torch import nn

from proofmark import InputError
from proofmark.components.problems.classification import Classification
from proofmark.components.training import loop
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.trainer import Trainer


def trained(network, data, method, **settings):
    trainer = Trainer.named(method)(data={}, **{"epochs": 2, "learning_rate": 0.01} | settings)
    return loop.train(trainer, network, data, Classification(), seed=0)


def fragile_feature(count, seed):
    """The first feature is large and right nine times in ten. The second is always right, and tiny."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, count)
    x = np.c_[np.where(random.random(count) < 0.9, 1, -1), np.full(count, 0.05)] * (2 * y - 1)[:, None]
    return x, y


def test_pgd_training_gives_up_a_feature_that_an_attacker_controls():
    torch.manual_seed(0)
    start = nn.Linear(2, 2)
    data = subject_for(start, *fragile_feature(1000, 0), input_range=(-2, 2)).data
    robust = {}
    for method in ("vanilla", "pgd"):
        network, history = trained(start, data, method, eps=0.1, epochs=10, learning_rate=1.0)
        test = subject_for(network, *fragile_feature(500, 1), input_range=(-2, 2))
        robust[method] = survivors(attack(test, "pgd", eps=[0, 0.1]))
    assert robust["vanilla"][0] == 500 and robust["vanilla"][1] < robust["pgd"][1]
    assert 430 < robust["pgd"][1] < 470
    assert all(0 < epoch.perturbation <= 0.1 + 1e-6 for epoch in history.epochs)


@pytest.mark.parametrize("steps", [1, 10])
def test_the_attack_does_not_leak_into_the_update(steps):
    """At a budget too small to move a float32, the attack runs in full and must change nothing."""
    start = small_convnet()
    data = subject_for(start, 0.25 + random_images(40) / 2).data
    plain, hardened = (
        trained(start, data, "vanilla")[0],
        trained(start, data, "pgd", eps=1e-12, steps=steps)[0],
    )
    assert all(torch.equal(value, hardened.state_dict()[name]) for name, value in plain.state_dict().items())
    assert not torch.equal(plain[1].running_mean, start[1].running_mean)


def test_the_best_epoch_is_kept_not_the_last(monkeypatch):
    start, scripted, weights = nn.Linear(2, 2), iter([0.4, 0.45, 0.01]), []

    def validate(session, _):
        weights.append(session.network.weight.detach().clone())
        right = torch.arange(100) < 100 * next(scripted)
        return torch.stack([right, ~right], 1).float(), torch.zeros(100, dtype=torch.int64)

    monkeypatch.setattr(loop.Session, "validate", validate)
    network, history = trained(start, subject_for(start, *fragile_feature(100, 0)).data, "vanilla", epochs=3)
    assert history.kept_epoch == 2 and torch.equal(network.weight, weights[1])


def test_a_constant_model_is_flagged():
    start = nn.Linear(1, 2)
    data = subject_for(start, np.zeros((200, 1)), np.arange(200) % 10 == 0).data
    assert "one class" in trained(start, data, "pgd", eps=0.1, learning_rate=1.0)[1].warnings[0]


def test_a_loss_that_is_not_a_number_fails_the_run():
    start = nn.Linear(2, 2)
    data = subject_for(start, *fragile_feature(50, 0)).data
    start.weight.data.fill_(torch.nan)
    with pytest.raises(InputError, match="diverged"):
        trained(start, data, "vanilla")


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 32, 20), (1, 101, 100), (1, 1, 1), (2, 24)])
def test_the_convnet_takes_any_size(shape):
    assert Architecture.named("convnet")().build(shape, 3)(torch.zeros(2, *shape)).shape == (2, 3)
