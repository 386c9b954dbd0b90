"""Data that is easily read in a way that changes the result without an error."""

import numpy as np
import pytest
import torch
from intake.kit import (
    CURVE,
    FIVE,
    FIVE_X,
    FIVE_Y,
    UNIT,
    Apply,
    attack,
    check,
    curve,
    linear,
    load,
    samples,
    save_onnx,
    survivors,
    threshold,
    warned,
)
from PIL import Image
from torch import nn

from proofmark.components.errors import InputError

ZERO = np.array([0])


def test_d1_budgets_are_in_the_units_before_normalisation():
    settings = UNIT | {"normalize": {"mean": 0.5, "std": 0.25}}
    subject, findings = check(threshold(cut=0), (np.array([[0.7]]), ZERO), settings)
    assert curve(subject, [0.15, 0.25]) == [1, 0]
    assert findings.facts["Input range"].startswith("[0, 1]")


def test_d1_pixels_keep_their_whole_values_in_the_range_to_255():
    model = nn.Sequential(nn.Flatten(), threshold(cut=127.5))
    subject, _ = check(model, (np.full((1, 1, 1, 1), 179, np.uint8), ZERO), {"input_range": [0, 255]})
    assert curve(subject, [51, 52]) == [1, 0]


def test_d1_data_outside_the_range_is_refused_but_round_off_is_not():
    assert curve(check(threshold(), (np.array([[-3e-8]]), np.array([1])), UNIT)[0], [0.1]) == [1]
    with pytest.raises(InputError, match=r"outside the input range \[0, 1\]"):
        check(threshold(), (np.array([[0.7], [-0.01]]), np.array([0, 1])), UNIT)
    with pytest.raises(InputError, match="outside the input range"):
        load((np.full((2, 1, 4, 4), 179.0), np.array([0, 1])))


def test_d1_flattened_pixels_are_not_silently_left_at_255():
    with pytest.raises(InputError, match="rows of 8-bit values"):
        load((np.full((2, 784), 179, np.uint8), np.array([0, 1])))


def red_image(layout):
    image = np.stack([np.full((3, 3), value, np.float32) for value in (0.9, 0.1, 0.1)])[None]
    return image if layout == "nchw" else image.transpose(0, 2, 3, 1)


def red_model(layout, path, channel=0):
    weights = np.zeros((1, 3, 3, 3))
    weights[:, channel] = 1 / 9
    weights = weights if layout == "nchw" else weights.transpose(0, 2, 3, 1)
    return save_onnx(
        nn.Sequential(nn.Flatten(), linear(weights.reshape(1, 27), [0]), threshold()), (3, 3, 3), path
    )


@pytest.mark.parametrize("stored", ["nchw", "nhwc"])
@pytest.mark.parametrize("taken", ["nchw", "nhwc"])
@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_d2_every_declared_layout_gives_the_same_radius(tmp_path, stored, taken, order):
    model = red_model(taken, tmp_path / "m.onnx", order.index("r"))
    subject, _ = check(
        model, (red_image(stored), ZERO), {"layout": taken, "channel_order": order}, layout=stored
    )
    assert curve(subject, [0, 0.39, 0.41]) == [1, 1, 0]
    arranged = subject.model.arrange(subject.data.batch(ZERO).x)
    assert arranged.movedim(1 if taken == "nchw" else 3, 0)[order.index("r")].min() == 0.9


def test_d2_an_ambiguous_layout_is_never_guessed(tmp_path):
    model, data = red_model("nchw", tmp_path / "m.onnx"), (red_image("nchw"), ZERO)
    with pytest.raises(InputError, match=r"data\.layout"):
        check(model, data, {"layout": "nchw"})
    with pytest.raises(InputError, match=r"model\.layout"):
        check(model, data, layout="nchw")


def test_d2_a_model_of_flat_colour_images_must_say_their_order(tmp_path):
    model = save_onnx(nn.Linear(75, 2), (75,), tmp_path / "m.onnx")
    with pytest.raises(InputError, match=r"model\.layout"):
        check(model, (np.zeros((1, 5, 5, 3), np.uint8), ZERO))


def test_d2_a_shape_that_does_not_fit_names_both(tmp_path):
    with pytest.raises(InputError, match=r"\(3, 3, 3\).*\(3, 5, 5\)"):
        check(red_model("nchw", tmp_path / "m.onnx"), (np.zeros((1, 5, 5, 3), np.uint8), ZERO))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (FIVE_Y, []),
        (FIVE_Y[:, None], []),
        (FIVE_Y.astype(float), []),
        (FIVE_Y.astype(bool), []),
        (np.eye(2)[FIVE_Y], []),
        (np.array(["high", "low"])[FIVE_Y], []),
        (np.array(["ok", "fault"])[FIVE_Y], ["OK", "Fault"]),
        (FIVE_Y + 1, [1, 2]),
        (1 - 2 * FIVE_Y, [1, -1]),
    ],
)
def test_d3_every_form_of_label_gives_the_same_curve(labels, classes):
    subject, findings = check(threshold(), (FIVE_X, labels), UNIT | {"classes": classes})
    assert subject.data.y.dtype == np.int64 and subject.data.y.tolist() == FIVE_Y.tolist()
    assert curve(subject) == CURVE
    assert "→ 1" in findings.facts["Label → output"] and not findings.warnings


def test_d3_folders_named_2_and_10(tmp_path):
    for name, pixel in (("2", 200), ("10", 50)):
        (tmp_path / name).mkdir()
        Image.new("L", (1, 1), pixel).save(tmp_path / name / "a.png")
    _, findings = check(nn.Sequential(nn.Flatten(), threshold()), tmp_path)
    assert findings.facts["Label → output"].startswith("2 → 0, 10 → 1")
    assert warned(findings, "sort them as text")
    subject, _ = check(nn.Sequential(nn.Flatten(), nn.Linear(1, 11)), tmp_path)
    assert sorted(subject.data.y) == [2, 10]


@pytest.mark.parametrize("labels", [[0, 0, 0, 1, 2], [1, 1, 1, 2, 1], [0, 0, -1, 1, 0]])
def test_d3_a_label_that_no_output_has_is_refused(labels):
    with pytest.raises(InputError, match=r"model\.classes"):
        check(threshold(), (FIVE_X, np.array(labels)))


def test_d3_swapped_labels_draw_a_warning():
    _, findings = check(threshold(), (FIVE_X, 1 - FIVE_Y))
    assert warned(findings, "Clean accuracy is 20%") and warned(findings, "'0' → 1, '1' → 0")


def test_d4_misclassified_samples_stay_in_and_keep_their_label():
    subject, _ = check(threshold(), FIVE, UNIT)
    assert attack(subject, [0.1])[0].rows["correct"].tolist() == [True, True, False, True, False]
    assert curve(check(threshold(), (FIVE_X[4:], ZERO), UNIT)[0], [0, 0.2]) == [0, 0]


def test_unlabelled_data_is_measured_against_the_clean_predictions():
    subject, findings = check(threshold(), FIVE_X, UNIT)
    assert subject.data.y.tolist() == [0, 0, 0, 1, 1] and warned(findings, "no labels")
    assert curve(subject, [0, 0.15]) == [5, 3]
    subject, _ = check(linear([[2]], [0]), FIVE_X, problem="regression")
    np.testing.assert_array_equal(subject.data.y, 2 * FIVE_X)


@pytest.mark.parametrize("size", [1, 2, 4, 64])
def test_d5_every_batch_size_gives_all_samples_in_order(size):
    batches = list(load(FIVE).batches(size))
    np.testing.assert_array_equal(torch.cat([batch.x for batch in batches]), FIVE_X)
    assert np.concatenate([batch.position for batch in batches]).tolist() == [0, 1, 2, 3, 4]


def test_d5_empty_data_is_an_error(tmp_path):
    np.savez(tmp_path / "empty.npz", x=FIVE_X[:0], y=FIVE_Y[:0])
    (tmp_path / "empty.csv").write_text("a,label\n")
    for data in (tmp_path / "empty.npz", tmp_path / "empty.csv", (FIVE_X[:0], FIVE_Y[:0])):
        with pytest.raises(InputError, match="no samples"):
            load(data)


def test_d6_a_table_keeps_its_frozen_whole_and_one_hot_columns(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,count,colour,label\n0.4,0.4,1,red,0\n0.1,0.2,0,blue,1\n")
    model = nn.Sequential(linear([[1, 1, 0, 0, 0]], [0]), threshold())
    subject, _ = check(model, tmp_path / "t.csv", UNIT, target="label", limit=1)
    assert [each.kind for each in subject.data.features] == [
        "number",
        "number",
        "integer",
        "one_hot",
        "one_hot",
    ]
    assert curve(subject, [0.14, 0.16]) == [1, 0]
    assert curve(subject, [0.29, 0.31], frozen=["b"]) == [1, 0]
    (condition,) = attack(subject, [0.31], frozen=["b"])
    np.testing.assert_array_equal(condition.examples[0][1:], samples(subject.data)[0, 1:])


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (32, 20, 3)])
@pytest.mark.parametrize("as_float", [False, True])
def test_d7_small_and_grey_images_keep_their_shape_and_source(shape, as_float):
    pixels = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    stored = (pixels / 255).astype(np.float32) if as_float else pixels.copy()
    data = load((stored, np.array([0, 1])))
    data.batch(slice(None)).x.zero_()
    expected = np.moveaxis(pixels.reshape(2, *shape[:2], -1), 3, 1) / np.float32(255)
    np.testing.assert_array_equal(samples(data), expected)


@pytest.mark.parametrize(
    ("prepare", "advice"),
    [
        (lambda x: x / 255, "input_range: [0, 255]"),
        (lambda x: x.flip(1), "channel_order: bgr"),
        (lambda x: x * 0.229 + 0.485, "model.normalize"),
    ],
)
def test_a_wrong_preparation_is_named(prepare, advice):
    red = np.random.default_rng(0).uniform(0.3, 0.99, 150)
    x = np.random.default_rng(1).random((150, 3, 5, 5))
    x[:, 0] = red[:, None, None]
    model = nn.Sequential(Apply(lambda x: prepare(x)[:, 0].mean((1, 2))[:, None]), threshold(cut=0.8))
    assert warned(check(model, (x, red < 0.8))[1], advice)


def test_a_constant_model_is_not_praised():
    x, y = np.zeros((20, 1)), np.array([0] * 18 + [1] * 2)
    assert warned(check(threshold(cut=-1), (x, y))[1], "constant model")


def test_regression_is_inferred_and_a_wrong_scale_is_noticed():
    x = np.arange(30.0)[:, None]
    subject, findings = check(linear([[2]], [0]), (x, 2 * np.arange(30)))
    assert subject.problem.kind == "regression" and not findings.warnings
    assert (subject.data.y.dtype, subject.data.y.shape) == (np.float32, (30, 1))
    assert warned(check(linear([[0.02]], [0]), (x, 2 * x + 0.5))[1], "always answering the mean")
    assert survivors(attack(subject, [0])) == [30]
