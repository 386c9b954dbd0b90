"""What holds for every attack. A new attack gets these tests by adding a row to ATTACKS."""

import numpy as np
import pytest
import torch
from known_models import (
    BUDGETS,
    EXACT_CURVE,
    FIVE_X,
    FIVE_Y,
    attack,
    linear,
    random_images,
    small_convnet,
    subject_for,
    survivors,
    threshold,
    total,
)

from proofmark.components.attacks.attack import Attack
from proofmark.components.threat import ORDER

ATTACKS = {
    "fgsm": {},
    "bim": {},
    "pgd": {},
    "apgd": {"steps": 20},
    "deepfool": {},
    "newtonfool": {"eta": 0.05},
    "fab": {"steps": 20},
    "square": {"queries": 300},
    "autoattack": {},
    "strong": {},
}
IMAGE_BUDGETS = {"linf": 0.06, "l2": 0.7, "l1": 6.0}
every_attack = pytest.mark.parametrize("method", ATTACKS)
every_norm = pytest.mark.parametrize("norm", ORDER)


@pytest.fixture(autouse=True)
def short_autoattack(monkeypatch):
    from proofmark.components.attacks.methods import autoattack

    for name in ("_STANDARD", "_L1"):
        members = [member | ATTACKS[member["method"]] for member in getattr(autoattack, name)]
        monkeypatch.setattr(autoattack, name, members)


def run(subject, method, **settings):
    return attack(subject, method, **ATTACKS[method] | settings)


def test_every_registered_attack_has_a_row():
    assert set(ATTACKS) == set(Attack.registered()) - {"art", "patch", "typo_search"}


@every_attack
@pytest.mark.parametrize(
    "network",
    [threshold, lambda x: 1e4 * threshold(x), lambda x: torch.cat([threshold(x), 0 * x - 1], 1)],
    ids=["plain", "saturated", "three classes"],
)
def test_the_exact_curve_of_a_threshold(method, network):
    assert (
        survivors(run(subject_for(network, FIVE_X, FIVE_Y), method, norm="linf", eps=BUDGETS)) == EXACT_CURVE
    )


@every_norm
@pytest.mark.parametrize("method", ["pgd", "apgd", "fab", "deepfool", "autoattack", "strong"])
def test_a_linear_model_breaks_just_past_its_exact_distance(method, norm):
    exact = {"linf": 1 / 7, "l2": 0.2, "l1": 0.25}[norm]
    subject = subject_for(linear, [[0.5, 0.5]], [0])
    assert survivors(attack(subject, method, norm=norm, eps=[0.99 * exact, 1.01 * exact])) == [1, 0]


@every_attack
def test_the_range_binds(method):
    assert survivors(run(subject_for(total, [[0.05, 0.7]], [0]), method, norm="linf", eps=0.15)) == [1]


@every_attack
@every_norm
def test_examples_are_valid_wrong_and_repeatable(method, norm):
    network, x = small_convnet(), random_images()
    subject, eps = subject_for(network, x), IMAGE_BUDGETS[norm]
    (first,), (second,) = (run(subject, method, norm=norm, eps=eps) for _ in range(2))
    broken = first.rows["index"][~first.rows["correct"]].tolist()
    assert broken and sorted(first.examples) == broken == sorted(second.examples)
    for index, example in first.examples.items():
        assert example.min() >= 0 and example.max() <= 1
        assert np.linalg.norm(
            (example - x[index].astype(np.float32)).ravel().astype(float), ORDER[norm]
        ) <= eps * (1 + 1e-6)
        assert network(torch.from_numpy(example)[None]).argmax() != subject.data.y[index]
        assert np.array_equal(example, second.examples[index])


@every_attack
def test_a_target_is_reached(method):
    def three_ways(x):
        return torch.stack([0 * x[:, 0], x[:, 0] - 0.55, x[:, 1] - 0.7], 1)

    subject = subject_for(three_ways, [[0.5, 0.5]], [0])
    near, far = run(subject, method, norm="linf", eps=[0.03, 0.45], target=2)
    assert near.rows[["correct", "reached_target"]].values.tolist() == [[True, False]]
    assert far.rows[["prediction", "correct", "reached_target"]].values.tolist() == [[2, False, True]]


@every_attack
def test_only_wrong_samples_leave_nothing_to_attack(method):
    assert survivors(run(subject_for(threshold, [[0.4]], [0]), method, eps=0.1)) == [0]


@every_attack
def test_constraints_hold(method):
    """Two numbers, a whole number and a one-hot pair; the second number is frozen."""
    x = [[0.4, 0.4, 3, 1, 0]]
    limits = {"frozen": [1], "integer": [2], "one_hot": [[3, 4]], "budget": {2: 5, 3: 5, 4: 5}}
    subject = subject_for(total, x, [0], input_range=(0, 10))
    near, far = run(subject, method, norm="linf", eps=[0.29, 0.35], constraints=limits)
    assert survivors([near, far]) == [1, 0]
    _, frozen, whole, *group = far.examples[0]
    assert frozen == np.float32(0.4) and whole in (2, 3, 4) and sorted(group) == [0, 1]
