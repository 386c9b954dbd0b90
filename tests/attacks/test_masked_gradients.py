"""Defences that only hide gradients must not look robust."""

import io

import numpy as np
import pytest
import torch
from known_models import attack, notes, random_images, small_convnet, subject_for, survivors, threshold
from PIL import Image

from proofmark.components.attacks import querying


def jpeg(x):
    def one(image):
        file = io.BytesIO()
        Image.fromarray((image.transpose(1, 2, 0) * 255).round().astype(np.uint8)).save(
            file, "JPEG", quality=90
        )
        return np.asarray(Image.open(file)).transpose(2, 0, 1) / 255

    return torch.tensor(np.stack([one(image) for image in x.detach().numpy()]), dtype=torch.float32)


DEFENCES = {
    "rounding": lambda network: lambda x: network((x * 16).round() / 16),
    "eight bits": lambda network: lambda x: network((x * 255).to(torch.uint8) / 255),
    "partial rounding": lambda network: lambda x: network((x * 16).round() / 16 - 1e-3 * x),
    "jpeg": lambda network: lambda x: network(jpeg(x)),
    "huge logits": lambda network: lambda x: 1e6 * network(x),
    "saturated softmax": lambda network: lambda x: (1e3 * network(x)).softmax(1).clamp(min=1e-30).log(),
    "noise": lambda network: lambda x: network(x + 0.05 * torch.randn_like(x)),
}


@pytest.mark.parametrize("defence", DEFENCES)
def test_strong_breaks_a_masking_defence(defence):
    network, x = small_convnet().requires_grad_(False), random_images(6)
    assert survivors(attack(subject_for(network, x), "strong", eps=0.15)) == [0]
    subject = subject_for(DEFENCES[defence](network), x, random=defence == "noise")
    assert survivors(attack(subject, "strong", eps=0.15)) == [0]


def test_strong_needs_only_scores():
    found = attack(subject_for(small_convnet(), random_images(6), gradients=False), "strong", eps=0.15)
    assert survivors(found) == [0]
    assert "no gradients" in notes(found)


@pytest.mark.parametrize("method", ["fgsm", "bim", "pgd", "strong"])
def test_rounding_is_seen_through(method):
    found = attack(
        subject_for(lambda x: threshold((x * 10).round() / 10), [[0.7]], [0]), method, eps=[0.1, 0.3]
    )
    assert survivors(found) == [1, 0]
    assert "straight through" in notes(found)


@pytest.mark.parametrize("method", ["bim", "pgd", "strong"])
def test_a_nan_gradient_does_not_stall_the_attack(method):
    subject = subject_for(lambda x: threshold(x + 0 * (x - 0.75).abs().sqrt()), [[0.75], [0.9]], [0, 0])
    (found,) = attack(subject, method, eps=0.3)
    assert found.rows["correct"].tolist() == [False, True]
    assert np.isfinite(found.examples[0]).all()
    assert method == "pgd" or "zero or NaN for " in notes([found])


@pytest.mark.parametrize("method", ["pgd", "square", "strong"])
def test_nan_logits_are_never_correct(method):
    subject = subject_for(lambda x: threshold(x) + 0 * (x - 0.65).sqrt(), [[0.6], [0.7]], [0, 0])
    assert survivors(attack(subject, method, eps=[0, 0.1])) == [1, 0]


@pytest.mark.parametrize("method", ["pgd", "strong"])
def test_one_lucky_draw_decides_nothing(method):
    """At x = 0.6, one draw in six is wrong, but the mean answer is right."""
    torch.manual_seed(0)
    subject = subject_for(lambda x: threshold(x + 0.1 * torch.randn_like(x)), [[0.7]], [0], random=True)
    assert survivors(attack(subject, method, eps=[0.1, 0.3])) == [1, 0]


def test_autoattack_warns_when_square_does_better():
    subject = subject_for(
        lambda x: (
            threshold(x.detach().sum(1, keepdim=True) / 8)
            + 0 * x[:, :1]
            - threshold(1e-3 * x.sum(1, keepdim=True)) * 1e-3
        ),
        [[0.59] * 8],
        [0],
    )
    found = attack(subject, "autoattack", eps=0.1)
    assert survivors(found) == [0]
    assert "may be masked" in notes(found)


def test_strong_is_as_strong_behind_a_saturated_softmax():
    network, x = small_convnet(classes=20).requires_grad_(False), random_images(24)
    plain, hidden = (
        survivors(attack(subject_for(one, x), "strong", eps=0.004))
        for one in (network, lambda x: (1e6 * network(x)).softmax(1).clamp(min=1e-30).log())
    )
    assert 0 < hidden[0] <= plain[0] < 24


def test_noise_on_top_of_dead_gradients_is_still_searched():
    def network(x):
        stepped = (x * 16).int().float() / 16 + 0 * x
        return threshold(stepped.mean(1, keepdim=True) + 0.05 + 1e-3 * torch.randn(len(x), 1))

    torch.manual_seed(0)
    assert survivors(
        attack(subject_for(network, [[0.53] * 40] * 2, [0, 0], random=True), "strong", eps=0.1)
    ) == [0]


@pytest.mark.parametrize(("norm", "exact"), [("linf", 0.02), ("l2", 0.02 * 48**0.5)])
def test_a_model_that_gives_only_its_decision_breaks_near_its_exact_distance(monkeypatch, norm, exact):
    monkeypatch.setattr(querying, "QUERIES", querying.QUERIES[:2])
    signs = torch.tensor(np.random.default_rng(0).choice([-1.0, 1.0], 48), dtype=torch.float32)

    def decision(x):
        return threshold((((x - 0.5) @ signs)[:, None] > -0.02 * 48).float())

    found = attack(
        subject_for(decision, [[0.5] * 48] * 4, gradients=False), "strong", norm=norm, eps=1.3 * exact
    )
    assert survivors(found) == [0]
    assert "decisions alone" in notes(found)
