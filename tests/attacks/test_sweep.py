"""Budgets, batches and the worst case."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from known_models import (
    BUDGETS,
    EXACT_CURVE,
    FIVE_X,
    FIVE_Y,
    attack,
    random_images,
    small_convnet,
    subject_for,
    survivors,
    threshold,
)
from PIL import Image

from proofmark.components.assessment.clean import run_clean
from proofmark.components.attacks import climb
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.worst import worst_cases
from proofmark.components.data import dataset
from proofmark.components.errors import InputError
from proofmark.components.models.load import open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.problems.regression import Regression


def band(x):
    """Class 1 only between 0.4 and 0.5."""
    return torch.cat([(x - 0.45).abs() - 0.05, 0 * x], 1)


@pytest.mark.parametrize("values", [1, 2, 4, 64])
def test_the_batch_size_changes_nothing(monkeypatch, values):
    monkeypatch.setattr(dataset, "BATCH_VALUES", values)
    found = attack(subject_for(threshold, FIVE_X, FIVE_Y), "pgd", eps=BUDGETS)
    assert survivors(found) == EXACT_CURVE
    assert found[1].rows["index"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("budgets", [[0.15, 0.3], [0.3, 0.15]])
def test_a_big_step_cannot_jump_over_an_earlier_find(budgets):
    assert survivors(attack(subject_for(band, [[0.6]], [0]), "fgsm", eps=budgets)) == [0, 0]


def test_the_worst_case_counts_every_example_within_a_budget():
    subject = subject_for(band, [[0.6], [0.9], [0.45]], [0, 0, 0])
    found = [
        *attack(subject, "fgsm", eps=0.15),
        *attack(subject, "fgsm", eps=0.3),
        *attack(subject, "fgsm", norm="l2", eps=0.05),
    ]
    assert survivors(found) == [1, 2, 2]
    worst = worst_cases(run_clean(subject), found)
    assert [(one.norm, one.level) for one in worst] == [("l2", 0.05), ("linf", 0.15), ("linf", 0.3)]
    assert survivors(worst) == [2, 1, 1]
    assert worst[2].examples == {0: pytest.approx([0.45]), 2: pytest.approx([0.45])}


def test_the_worst_case_of_a_regressor_is_its_largest_error():
    subject = subject_for(lambda x: 2 * x, [[0.5]], [[1.0]], problem=Regression())
    found = [*attack(subject, "bim", eps=0.1, steps=1), *attack(subject, "fgsm", eps=0.1)]
    (worst,) = worst_cases(run_clean(subject), found)
    assert worst.rows["absolute_error"][0] == pytest.approx(0.2)


def test_a_broken_sample_is_not_attacked_again():
    seen = []

    def watched(x):
        seen.append(float(x.detach().min()))
        return threshold(x)

    assert survivors(attack(subject_for(watched, [[0.55], [0.99]], [0, 0]), "pgd", eps=[0.1, 0.4])) == [1, 1]
    assert min(seen) >= 0.449


def test_only_the_users_own_model_can_call_a_sample_broken():
    subject = subject_for(threshold, [[0.7]], [0])
    weaker = subject_for(lambda x: threshold(x - 0.15), [[0.7]], [0])
    lied_to = replace(subject, model=replace(subject.model, module=weaker.model.module))
    assert survivors(attack(lied_to, "pgd", eps=[0.1, 0.25])) == [1, 0]


@pytest.mark.parametrize("method", ["pgd", "strong"])
def test_looking_less_often_as_on_a_gpu_finds_the_same(monkeypatch, method):
    subject = subject_for(small_convnet(), random_images())
    expected = survivors(attack(subject, method, eps=[0.005, 0.02]))
    monkeypatch.setitem(climb.STEPS_BETWEEN_LOOKS, "cpu", 8)
    assert 0 < expected[0] < 16
    assert survivors(attack(subject, method, eps=[0.005, 0.02])) == expected
    assert survivors(attack(subject_for(band, [[0.6]], [0]), "bim", eps=0.45, step_size=0.3, steps=7)) == [0]


@pytest.mark.parametrize("method", ["pgd", "square", "deepfool", "strong"])
def test_eight_bit_examples_survive_being_saved_and_keep_to_the_mask(tmp_path, method):
    network, x = small_convnet(), random_images(8)
    mask = np.zeros((8, 8), np.uint8)
    mask[:4] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    subject = subject_for(network, x)
    limits = {"eight_bit": True, "mask": tmp_path / "mask.png"}
    (found,) = attack(
        subject, method, eps="24/255", constraints=limits, **({"queries": 200} if method == "square" else {})
    )
    assert len(found.examples) >= 4
    for index, example in found.examples.items():
        Image.fromarray((example.transpose(1, 2, 0) * 255).round().astype(np.uint8)).save(
            tmp_path / "example.png"
        )
        pixels = np.asarray(Image.open(tmp_path / "example.png")).transpose(2, 0, 1)
        steps = pixels - (x[index] * 255).round()
        assert np.abs(steps).max() <= 24 and not steps[:, 4:].any()
        assert (
            network(torch.tensor(pixels[None] / 255, dtype=torch.float32)).argmax() != subject.data.y[index]
        )


def test_an_example_that_eight_bits_would_lose_does_not_count():
    subject = subject_for(lambda x: threshold(x - 0.003), [[127 / 255]], [1])
    assert survivors(attack(subject, "pgd", eps=0.0055)) == [0]
    assert survivors(attack(subject, "pgd", eps=[0.0055, "2/255"], constraints={"eight_bit": True})) == [1, 0]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"frozen": ["age"]}, "no column 'age'"),
        ({"frozen": [0]}, "freeze every"),
        ({"mask": "none.png"}, "Cannot read"),
    ],
)
def test_bad_constraints_are_refused(limits, message):
    with pytest.raises(InputError, match=message):
        attack(subject_for(threshold, [[0.7]], [0]), "pgd", eps=0.1, constraints=limits)


def test_a_budget_below_one_step_draws_a_warning():
    subject = subject_for(threshold, [[1.0]], [0])
    small, large = attack(subject, "pgd", eps=[0.6, 1], constraints={"integer": [0]})
    assert survivors([small, large]) == [1, 0]
    assert "cannot move a single step" in small.notes[0] and not large.notes


def test_strong_spends_nothing_on_samples_that_intervals_prove(monkeypatch):
    network = torch.nn.Linear(1, 2).requires_grad_(False)
    network.weight[:, 0], network.bias[:] = torch.tensor([1.0, -1.0]), torch.tensor([-0.5, 0.5])
    x = np.linspace(0.999, 0.501, 300, dtype=np.float32)[:, None]
    subject, graph = (
        subject_for(network, x),
        open_model(ModelSettings(), trust_code=False, given=network).onnx(x),
    )
    attacked, read = set(), Search.read
    monkeypatch.setattr(
        Search,
        "read",
        lambda search, rows, *rest: attacked.update(rows.tolist()) or read(search, rows, *rest),
    )
    found = attack(replace(subject, model=replace(subject.model, graph=lambda: graph)), "strong", eps=0.1)
    assert survivors(found) == [(x > 0.6).sum()]
    assert x[sorted(attacked)].max() < 0.61


def test_the_worst_case_counts_a_distance_past_its_own_attacks_budgets():
    subject = subject_for(band, [[0.6]], [0])
    found = [*attack(subject, "deepfool", eps=0.05), *attack(subject, "fgsm", eps=0.3)]
    worst = worst_cases(run_clean(subject), found)
    assert survivors(found) == [1, 1] and survivors(worst) == [1, 0]
    assert 0.4 < worst[1].examples[0][0] < 0.5


def test_a_targeted_attack_alone_is_no_worst_case_and_also_steers_wrong_samples():
    subject = subject_for(lambda x: x, [[0.4, 0.5, 0.45]], [0])
    found = attack(subject, "pgd", eps=0.4, target=2)
    assert found[0].rows["reached_target"].all()
    assert worst_cases(run_clean(subject), found) == []


@pytest.mark.parametrize("method", ["fgsm", "pgd", "apgd", "deepfool", "strong"])
def test_the_best_category_is_found(method):
    def margin(x):
        return torch.stack([3 - x @ torch.tensor([1.0, 2, 5]), 0 * x[:, 0]], 1)

    subject = subject_for(margin, [[1, 0, 0]] * 8, [0] * 8)
    assert survivors(attack(subject, method, eps=1, constraints={"one_hot": [[0, 1, 2]]})) == [0]


@pytest.mark.parametrize(("norm", "eps", "switches"), [("linf", 1, 8), ("l1", 4, 2), ("l2", 2.5, 3)])
def test_strong_finds_the_exact_best_switches(norm, eps, switches):
    random = np.random.default_rng(0)
    weights, x = random.normal(size=(8, 10)), np.eye(10)[random.integers(0, 10, (30, 8))]
    now = (x * weights).sum(2)
    lowest = now.sum(1) - np.sort(now - weights.min(1), 1)[:, -switches:].sum(1)
    cut = np.median(lowest) + 0.01
    flat = torch.tensor(weights.ravel(), dtype=torch.float32)
    subject = subject_for(
        lambda x: torch.stack([x @ flat - cut, 0 * x[:, 0]], 1), x.reshape(30, -1), [0] * 30
    )
    groups = np.arange(80).reshape(8, 10).tolist()
    assert survivors(attack(subject, "strong", norm=norm, eps=eps, constraints={"one_hot": groups})) == [
        (lowest > cut).sum()
    ]


@pytest.mark.parametrize("method", ["pgd", "strong"])
def test_rounding_to_eight_bits_wastes_no_l2_budget(method):
    """150 steps of 1/255 are needed, which have a norm of 12.25/255."""
    subject = subject_for(
        lambda x: threshold(x.flatten(1).sum(1, keepdim=True) - (192 * 128 - 149.5) / 255 + 0.5),
        np.full((2, 3, 8, 8), 128 / 255),
        [0, 0],
    )
    found = attack(subject, method, norm="l2", eps=["12.2/255", "12.3/255"], constraints={"eight_bit": True})
    assert survivors(found) == [2, 0]
