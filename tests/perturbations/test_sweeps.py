"""Whole sweeps: presets, repeats, stages, weights and first failures."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from known_models import FIVE_X, FIVE_Y, random_images, small_convnet, subject_for, threshold
from PIL import Image
from torch import nn

from proofmark.components.assessment.clean import run_clean
from proofmark.components.assessment.metrics import measure
from proofmark.components.data import dataset
from proofmark.components.errors import InputError
from proofmark.components.models.load import open_model
from proofmark.components.perturbations.draws import Draws
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.perturbations.sweep import bind, mark_first_failures, sweep_perturbation
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec import Spec


class Lowering(Perturbation):
    """Works in place, as a user's method might."""

    def apply(self, x, level, draws, scene):
        return x.sub_(level)


def sweep(subject, method, seed=0, **settings):
    return sweep_perturbation(Perturbation.named(method)(**settings), subject, seed)


@pytest.mark.parametrize(
    ("side", "ends", "expected"),
    [
        (32, (0, 1), [0.04, 0.06, 0.08, 0.09, 0.1]),
        (224, (0, 1), [0.08, 0.12, 0.18, 0.26, 0.38]),
        (32, (0, 255), [10.2, 15.3, 20.4, 22.95, 25.5]),
    ],
)
def test_presets_follow_the_size_and_the_range(side, ends, expected):
    subject = subject_for(lambda x: x[:, 0, 0, :2], np.zeros((2, 1, side, side)), input_range=ends)
    assert [one.level for one in sweep(subject, "gaussian_noise")] == expected
    assert [one.level for one in sweep(subject, "gaussian_noise", severities=[5, 2])] == expected[1::3]


def test_each_sample_gets_the_level_at_which_it_first_fails():
    subject = subject_for(threshold, FIVE_X, FIVE_Y)
    conditions = sweep_perturbation(Lowering(method="lowering", levels=(0, 0.1, 0.25)), subject, 0)
    mark_first_failures(run_clean(subject), conditions)
    assert [one.rows["correct"].sum() for one in conditions] == [4, 3, 2]
    assert conditions[1].rows["first_failure"].tolist() == [np.inf, 0.25, 0.1, np.inf, 0]


def test_repeats_differ_but_count_as_one_sample_each():
    subject = subject_for(threshold, np.full((200, 1), 0.55))
    (condition,) = sweep(subject, "gaussian_noise", levels=0.1, repeats=3)
    (measured,) = measure(condition, ["accuracy"])
    assert (len(condition.rows), measured.n, len(set(measured.repeats))) == (600, 200, 3)
    assert measured.value == pytest.approx(np.mean(measured.repeats)) == pytest.approx(0.69, abs=0.05)


def test_rows_do_not_depend_on_the_batch_size_or_the_other_samples(monkeypatch):
    subject = subject_for(small_convnet(), random_images())
    (whole,) = sweep(subject, "lost_pixels", levels=0.3)
    monkeypatch.setattr(dataset, "BATCH_VALUES", 3 * 192)
    (part,) = sweep(replace(subject, data=subject.data.subset(slice(5, None))), "lost_pixels", levels=0.3)
    np.testing.assert_allclose(part.rows["confidence"], whole.rows["confidence"][5:], atol=1e-6)


def test_a_level_that_changes_nothing_is_flagged():
    conditions = sweep(subject_for(small_convnet(), random_images()), "lost_lines", levels=[0, 0.01, 0.5])
    assert [bool(one.warnings) for one in conditions] == [False, True, False]


def test_nan_answers_count_as_wrong():
    subject = subject_for(threshold, FIVE_X, [0] * 5)
    (condition,) = sweep(subject, "missing_cells", levels=1, fill="nan")
    accuracy, f1, brier = measure(condition, ["accuracy", "f1", "brier"])
    assert (accuracy.value, f1.value, brier.value) == (0, 0, 2)


@pytest.mark.parametrize(
    ("method", "level", "expected"),
    [("pruning", 0.5, [0, -0.7, 0, 1]), ("quantisation", 1 / 3, [0, -2 / 3, 1 / 3, 1])],
)
def test_weights_by_hand(method, level, expected):
    found = Perturbation.named(method)().apply(torch.tensor([[[0.1, -0.7], [0.3, 1]]]), level, None, None)
    assert found.flatten().tolist() == pytest.approx(expected)


def test_weight_noise_is_a_share_of_the_rms():
    weights = torch.full((1, 200, 200), -4.0)
    found = Perturbation.named("weight_noise")().apply(weights, 0.1, Draws(0, "", 0, np.arange(1)), None)
    assert found.std() == pytest.approx(0.4, rel=0.02)


@pytest.mark.parametrize("method", ["weight_noise", "pruning", "quantisation"])
def test_disturbed_weights_hurt_and_leave_the_model_as_it_was(method):
    network = nn.Sequential(nn.Dropout(), small_convnet())
    subject = subject_for(network, random_images(64))
    before = {name: value.clone() for name, value in network.state_dict().items()}
    first, second = (
        [one.rows["correct"].mean() for one in sweep(subject, method, levels=[0, 0.9])] for _ in "12"
    )
    assert first == second and first[0] == 1 and first[1] < 0.8
    assert all(torch.equal(value, before[name]) for name, value in network.state_dict().items())


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("gaussian_noise", {"stage": "after"}, "needs model.normalize"),
        ("gaussian_noise", {"stage": "source"}, "for images"),
        ("noise", {"columns": ["age"]}, "no column 'age'"),
        ("pruning", {}, "no weight matrix"),
    ],
)
def test_what_cannot_run_is_refused(method, settings, message):
    with pytest.raises(InputError, match=message):
        sweep(subject_for(threshold, FIVE_X, FIVE_Y), method, **settings)


@pytest.mark.parametrize(
    ("result", "message"), [(lambda x: x[0], "input's shape"), (lambda x: x[9], "'odd' fails")]
)
def test_a_users_broken_method_is_bad_input(result, message):
    class Odd(Perturbation):
        def apply(self, x, level, draws, scene):
            return result(x)

    with pytest.raises(InputError, match=message):
        sweep_perturbation(Odd(method="odd", levels=1), subject_for(threshold, FIVE_X, FIVE_Y), 0)


@pytest.mark.parametrize("stored", ["files", "array"])
def test_a_stage_decides_what_the_network_receives(stored, tmp_path):
    grey, received = np.full((4, 96, 96, 1), 128, np.uint8), []
    np.savez(tmp_path / "array.npz", x=grey)
    (tmp_path / "files").mkdir()
    for number, image in enumerate(grey):
        Image.fromarray(image[..., 0]).save(tmp_path / "files" / f"{number}.png")

    def network(x):
        received.append(x)
        return x.reshape(len(x), -1)[:, :2]

    model = {"normalize": {"mean": 0.5, "std": 0.25}, "layout": "nchw"}
    data = {"path": tmp_path / {"files": "files", "array": "array.npz"}[stored], "size": 24}
    spec = Spec.model_validate({"model": model, "data": data})
    source = open_model(spec.model, trust_code=False, given=network)
    subject, _ = subject_of(spec, source, data_of(spec, spec.data, source))
    # Normalising multiplies the noise by 4. Shrinking by 4 with a triangular filter leaves about a sixth.
    for stage, deviation in (("after", 0.1), ("before", 0.4), ("source", 0.4 * 0.172)):
        sweep(subject, "gaussian_noise", levels=0.1, stage=stage)
        assert received[-1].std() == pytest.approx(deviation, rel=0.06)
    at_source = bind(Perturbation.named("gaussian_blur")(stage="source"), subject, 0)
    assert at_source.perturbation.levels == (1, 2, 3, 4, 6)
