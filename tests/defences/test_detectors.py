"""Detectors, the attack that knows them, and the safeguard."""

import logging
from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from defences.defence_kit import digits, figures, on_test_set, plain, study
from known_models import subject_for, threshold, total

from proofmark.components.attacks.surrogate import Surrogate
from proofmark.components.constraints import Constraints
from proofmark.components.data.dataset import Feature
from proofmark.components.defences.detectors import Detector, MaskEntropy
from proofmark.components.defences.examples import Disturber
from proofmark.components.defences.guard import guarded
from proofmark.components.defences.safeguard import Safeguard
from proofmark.components.defences.trial import Trial
from proofmark.components.errors import InputError
from proofmark.components.problems.regression import Regression
from proofmark.components.studies.methods.detectors import Detectors

NOISE = subject_for(threshold, np.random.default_rng(0).random((60, 1, 8, 8)), [0] * 60).data
QUICK = {"eps": 0.2, "samples": 40, "steps": 10}


def test_mask_entropy():
    seen, detector, x = [], MaskEntropy((1, 8, 8), 0.0), torch.ones(1, 1, 8, 8)
    assert detector(x, None, lambda masked: seen.append(masked) or torch.zeros(1, 7)).exp() == pytest.approx(
        log(7)
    )
    assert detector(x, None, lambda _: torch.tensor([[0, -torch.inf, -500]])).exp() == pytest.approx(0)
    assert {int((one == 0).sum()) for one in seen} == {4} and (sum(seen) == 15).all()


def test_fresh_clean_data_raises_the_chosen_share_of_alarms():
    random, detector, rates = torch.Generator().manual_seed(0), Detector((1,), 0.0), []
    for _ in range(2000):
        detector.calibrate(torch.rand(39, generator=random), 0.05)
        rates.append(1 - float(detector.threshold))
    assert np.mean(rates) == pytest.approx(0.05, abs=0.003)


class SecondValue(Detector):
    def forward(self, x, outputs, model):
        return 0.35 - x[:, 1]


@pytest.mark.parametrize("gradients", [True, False])
def test_the_adaptive_attack_finds_the_known_way_around(gradients):
    """The first value may fall by 0.2 unseen, and the second by 0.05. That breaks sums up to 0.75."""
    subject = subject_for(
        total, [[0.3, 0.4], [0.33, 0.4], [0.37, 0.4], [0.6, 0.4]], [0] * 4, gradients=gradients
    )
    trial = Trial(subject, Disturber(subject, Constraints(), "linf", 0.2, 0), 40)
    evading = trial.evading(guarded(subject, [SecondValue((2,), 0.0)]))
    assert sorted(trial.breakable) == [0, 1, 2]
    assert sorted(evading) == [0, 1]


class RestlessBackground(Detector):
    def forward(self, x, outputs, model):
        return 100 * (x[:, 1:] - 0.5).abs().mean(1) - 0.1


def test_the_adaptive_attack_leaves_alone_the_values_that_hardly_matter():
    subject = subject_for(
        lambda x: threshold(x[:, :1] + 1e-4 * x[:, 1:].sum(1, keepdim=True)), [[0.65] + [0.5] * 99], [0]
    )
    trial = Trial(subject, Disturber(subject, Constraints(), "linf", 0.2, 0), 3)
    assert sorted(trial.evading(guarded(subject, [RestlessBackground((100,), 0.0)]))) == [0]


def test_detectors_catch_plain_attacks_and_fewer_that_know_them(tmp_path):
    found = study(
        on_test_set(plain()), tmp_path, "detectors", NOISE, unfamiliar={"path": "noise.npz"}, **QUICK
    )
    rate, area = figures(found, "detection_rate"), figures(found, "detection_auroc")
    assert figures(found, "coverage") == pytest.approx(
        dict.fromkeys(["distance", "msp", "smce", "learned"], 0.95), abs=0.045
    )
    assert area["learned: pgd"] > 0.95 and area["distance: unfamiliar"] > 0.99 and area["msp: square"] > 0.8
    assert rate["msp: square"] > 0.5 > 0.1 > rate["msp: adaptive"]
    for name in ("distance", "msp", "smce", "learned"):
        assert (
            figures(found, "guarded_accuracy")[name]
            <= rate[f"{name}: adaptive"] + figures(found, "unguarded_accuracy")[name]
        )
        assert rate[f"{name}: unfamiliar, adaptive"] <= rate[f"{name}: unfamiliar"]
    assert rate["learned: adaptive"] < rate["learned: pgd"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("safeguard")
    return folder / "safeguard.npz", study(on_test_set(plain()), folder, "safeguard", **QUICK)


def loaded(path, model):
    return Safeguard.load(path, lambda samples, problem: torch.no_grad()(model))


def test_a_saved_safeguard_predicts_or_names_its_refusal(saved, caplog):
    (path, found), batch = saved, digits()[1].batch(slice(None))
    safeguard = loaded(path, plain())
    answers = safeguard(batch.x)
    accepted = np.array([one.status == "accepted" for one in answers])
    assert 0.92 < accepted.mean() < 1 and figures(found, "coverage")[""] == pytest.approx(0.95, abs=0.04)
    assert figures(found, "accepted_accuracy")[""] > 0.95
    predictions = np.array([one.prediction for one in answers])
    assert predictions[accepted].tolist() == [*map(str, plain()(batch.x).argmax(1)[accepted].tolist())]
    assert set(predictions[~accepted]) == {None}
    with caplog.at_level(logging.INFO, "proofmark.safeguard"):
        assert {one.status for one in safeguard(NOISE.batch(slice(None)).x)} == {"out_of_distribution"}
    assert "Refused as out_of_distribution" in caplog.text
    only_learned = replace(safeguard, detectors={"learned": safeguard.detectors["learned"]})
    assert (
        only_learned.predict((batch.x[0] + 0.2 * torch.eye(8).roll(3, 0) + 0.1).clamp(0, 1)).status
        == "adversarial"
    )


def test_invalid_input_never_reaches_the_model(saved):
    safeguard = replace(loaded(saved[0], plain()), model=None)
    good = np.zeros((1, 8, 8))
    bad = [
        good + np.nan,
        good + np.inf,
        good + 1e300,
        good + 255,
        good - 0.1,
        good[0],
        good + 1j,
        "text",
        None,
        [[1], [1, 2]],
    ]
    assert [one.status for one in safeguard(bad)] == ["invalid"] * len(bad)


def test_thresholds_belong_to_one_model_and_one_file(saved, tmp_path):
    with pytest.raises(InputError, match="not the one"):
        loaded(saved[0], lambda x: plain()(x) * 2)
    (tmp_path / "cut.npz").write_bytes(saved[0].read_bytes()[:500])
    with pytest.raises(InputError, match="not a readable safeguard"):
        loaded(tmp_path / "cut.npz", plain())


def test_a_regressor_on_a_table_with_categories(tmp_path):
    random = np.random.default_rng(0)
    x = np.hstack(
        [random.normal(size=(400, 1)), random.integers(0, 5, (400, 1)), np.eye(2)[random.integers(0, 2, 400)]]
    )
    features = (
        Feature("a", "a"),
        Feature("n", "n", "integer"),
        *(Feature(one, "c", "one_hot") for one in "uv"),
    )
    subject = subject_for(lambda x: x[:, :1], x, problem=Regression(0.5), features=features, input_range=None)
    found = study(subject, tmp_path, "safeguard", **QUICK | {"eps": 0.6})
    assert figures(found, "unguarded_accuracy")[""] == 0 and figures(found, "guarded_accuracy")[""] < 0.1
    answers = loaded(tmp_path / "safeguard.npz", subject.model.scores)(
        [[0.25, 2, 1, 0], [0, 2.5, 1, 0], [0, 2, 1, 1], [50, 2, 1, 0]]
    )
    assert [one.status for one in answers] == ["accepted", "invalid", "invalid", "out_of_distribution"]
    assert answers[0].prediction.tolist() == [0.25]
    assert "does not suit" in Detectors(eps=1, detectors="msp").obstacle(subject.data)


def test_too_few_samples_for_the_threshold(tmp_path):
    with pytest.raises(InputError, match="needs 19 held-out samples"):
        study(on_test_set(plain(), 40), tmp_path, "detectors", **QUICK)


class RestlessRest(Detector):
    def forward(self, x, outputs, model):
        return 100 * (x[:, 20:] - 0.5).abs().mean(1) - 0.1


def twenty_values(x):
    """Only a change of all twenty breaks it, which random search does not find unseen."""
    signs = torch.tensor([1.0, -1.0] * 10 + [1e-4] * 380)
    return threshold(4 + (x - 0.5) @ signs[:, None])


def test_the_adaptive_attack_passes_straight_through_rounding():
    subject = subject_for(lambda x: twenty_values((250 * x).round() / 250), np.full((1, 400), 0.5), [0])
    trial = Trial(subject, Disturber(subject, Constraints(), "linf", 0.2, 0), 10)
    assert sorted(trial.evading(guarded(subject, [RestlessRest((400,), 0.0)]))) == [0]


def test_attacks_on_a_guarded_random_model_average_its_gradients():
    torch.manual_seed(0)
    x = torch.full((200, 2), 0.5)
    subject = subject_for(lambda x: x * (1 + torch.randn_like(x)), x, [0] * 200, random=True)
    defended = guarded(subject, [SecondValue((2,), 0.0)])
    slopes = Surrogate(defended).read(x, lambda outputs, _: outputs[:, 0], x, True, "exact").gradient[:, 0]
    assert slopes.std() == pytest.approx(20**-0.5, abs=0.04)
    assert defended.judge.outputs(x)[:, -1].tolist() == pytest.approx([-0.15] * 200)
