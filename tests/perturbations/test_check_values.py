"""Perturbations on inputs whose result can be worked out by hand."""

from io import BytesIO

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats

from proofmark.components.constraints import Constraints
from proofmark.components.data.dataset import Dataset, Feature
from proofmark.components.errors import InputError
from proofmark.components.perturbations import filters, warping
from proofmark.components.perturbations.disks import defocus
from proofmark.components.perturbations.disturbance import Disturbance
from proofmark.components.perturbations.draws import Draws
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.perturbations.scene import Scene

BLURS = ["gaussian_blur", "defocus_blur", "motion_blur_horizontal", "motion_blur_vertical"]
PICTURES = np.random.default_rng(0).random((3, 3, 12, 12), np.float32)
WAVES = np.random.default_rng(0).normal(size=(40, 2, 64)).cumsum(2) * [[1], [30]]


def disturbed(x, method, level, *, ends=(0, 1), features=(), constraints=None, **settings):
    x = np.asarray(x, np.float32)
    kind, rows = {2: "table", 3: "series", 4: "image"}[x.ndim], np.arange(len(x))
    ends = ends if kind == "image" else None
    data = Dataset(kind, x.shape[1:], rows, rows, x.__getitem__, input_range=ends, features=features)
    scene = Scene(data, Constraints(**constraints or {}))
    return Disturbance(Perturbation.named(method)(**settings), scene, 0)(data.batch(rows), level).numpy()


def draws(count=1, repeat=0):
    return Draws(0, "test", repeat, np.arange(count))


def test_normal_draws_are_the_quantiles_of_the_uniform_ones():
    shares = draws(4).uniform(250_000).double().numpy()
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 0.001
    np.testing.assert_allclose(draws(4).normal(250_000), stats.norm.ppf(shares), atol=1e-5)


def test_draws_are_unrelated_across_samples_repeats_calls_and_places():
    source = draws(3)
    rows = [*source.uniform(100_001), source.uniform(100_001)[0], draws(repeat=1).uniform(100_001)[0]]
    correlations = np.corrcoef([*(row[1:] for row in rows), rows[0][:-1]])
    assert np.abs(correlations - np.eye(6)).max() < 0.015


@pytest.mark.parametrize("rate", [0, 0.01, 0.7, 3, 7.9, 8, 12, 30, 500])
def test_poisson_draws_are_its_quantiles(rate):
    exact = stats.poisson.ppf(draws().uniform(20_000).double(), rate)
    found = draws().poisson(torch.full((1, 20_000), float(rate))).numpy()
    assert np.abs(found - exact).max() <= 1 and (found != exact).mean() < 0.005


def test_gaussian_noise_has_the_stated_deviation():
    assert disturbed(np.full((4, 3, 99, 99), 0.5), "gaussian_noise", 0.08).std() == pytest.approx(
        0.08, rel=0.01
    )


def test_poisson_noise_keeps_the_mean_and_leaves_black_alone():
    made = disturbed(np.full((4, 3, 99, 99), 0.5), "poisson_noise", 1 / 60)
    assert (made.mean(), made.var()) == pytest.approx((0.5, 0.00833), rel=0.015)
    assert not disturbed(np.zeros((1, 3, 9, 9)), "poisson_noise", 1 / 3).any()


def test_salt_and_pepper_strikes_the_stated_share():
    made = disturbed(np.full((4, 3, 99, 99), 0.5), "salt_and_pepper", 0.1)
    assert [(made == value).mean() for value in (0, 0.5, 1)] == pytest.approx([0.05, 0.9, 0.05], abs=0.003)


def test_an_impulse_under_gaussian_blur():
    impulse = np.pad(np.ones((1, 1, 1, 1)), [(0, 0), (0, 0), (10, 10), (10, 10)])
    assert disturbed(impulse, "gaussian_blur", 1)[0, 0, 10, 10] == pytest.approx(0.1592, abs=1e-4)
    np.testing.assert_allclose(
        disturbed(impulse, "motion_blur_vertical", 5)[0, 0, 7:14, 10], [0, *[0.2] * 5, 0]
    )


@given(height=st.integers(1, 70), width=st.integers(1, 70), sigma=st.floats(0.2, 7))
def test_gaussian_blur_agrees_with_scipy_at_any_size(height, width, sigma):
    x = np.random.default_rng(0).random((2, 2, height, width), np.float32)
    expected = ndimage.gaussian_filter(x, sigma, mode="mirror", axes=(2, 3))
    np.testing.assert_allclose(disturbed(x, "gaussian_blur", sigma), expected, atol=2e-6)


@given(height=st.integers(1, 70), width=st.integers(1, 70), radius=st.floats(0, 10))
def test_the_compiled_filter_agrees_with_the_one_for_other_devices(height, width, radius):
    x = torch.rand(2, 1, height, width, generator=torch.Generator().manual_seed(0))
    kernels = [filters.disk(radius), filters.box_taps(radius), filters.gaussian_taps(0.5).T]
    torch.testing.assert_close(
        filters.convolve(x, kernels), filters.convolve_in_torch(x, kernels), atol=2e-5, rtol=0
    )
    taps = filters.gaussian_taps(0.5, reach=1)
    expected = filters.convolve_in_torch(x, [kernels[0], taps.T, taps])
    torch.testing.assert_close(defocus(x, radius, taps), expected, atol=2e-5, rtol=0)


@given(
    height=st.integers(2, 30), width=st.integers(2, 30), maps=st.sampled_from([1, 3]), seed=st.integers(0, 99)
)
def test_the_compiled_warp_agrees_with_the_one_for_other_devices(height, width, maps, seed):
    random = torch.Generator().manual_seed(seed)
    x, sources = torch.rand(3, 2, height, width, generator=random), torch.randn(maps, 2, 3, generator=random)
    torch.testing.assert_close(
        warping.warp(x, sources), warping.warp_in_torch(x, sources, "bilinear"), atol=2e-5, rtol=0
    )


def test_horizontal_blur_leaves_horizontal_stripes():
    stripes = np.broadcast_to((np.arange(10) % 2)[:, None], (1, 1, 10, 14))
    np.testing.assert_allclose(disturbed(stripes, "motion_blur_horizontal", 5), stripes, atol=1e-6)
    assert np.abs(disturbed(stripes, "motion_blur_vertical", 5) - stripes).min() > 0.3


@pytest.mark.parametrize(("radius", "taps"), [(1, 5), (2, 13), (3, 29)])
def test_the_disk_has_equal_taps(radius, taps):
    disk = filters.disk(radius)
    assert disk[disk > 0].tolist() == pytest.approx([1 / taps] * taps)


@pytest.mark.parametrize("method", BLURS)
@pytest.mark.parametrize("level", [0.3, 2, 10])
def test_a_flat_image_stays_flat(method, level):
    np.testing.assert_allclose(disturbed(np.full((1, 1, 8, 8), 0.7), method, level), 0.7, atol=1e-5)


@pytest.mark.parametrize(("method", "axis"), [("lost_lines", 3), ("lost_columns", 2), ("lost_pixels", 1)])
def test_a_tenth_of_a_white_image_is_sixty_pixels(method, axis):
    made = disturbed(np.ones((5, 3, 20, 30)), method, 0.1)
    assert ((made == 0).sum((2, 3)) == 60).all()
    assert (made.min(axis) == made.max(axis)).all() and (made[:, 0] == made[:, 2]).all()


def test_turns_and_flips_undo_themselves():
    turned = PICTURES
    for turns in range(1, 5):
        turned = disturbed(turned, "rotation", 90)
        np.testing.assert_allclose(turned, np.rot90(PICTURES, turns, (2, 3)), atol=1e-6)
    for method, axis in (("flip_horizontal", 3), ("flip_vertical", 2)):
        assert np.array_equal(once := disturbed(PICTURES, method, 1), np.flip(PICTURES, axis))
        assert np.array_equal(disturbed(once, method, 1), PICTURES)


def test_translation_moves_right_and_fills_with_black():
    made = disturbed(PICTURES * 2 - 1, "translation", 3, ends=(-1, 1))
    np.testing.assert_allclose(made[..., 3:], PICTURES[..., :-3] * 2 - 1, atol=1e-6)
    assert (made[..., :3] == -1).all()


def test_a_flip_mirrors_a_box():
    moved = Perturbation.named("flip_horizontal")().move_boxes(
        torch.tensor([[[2.0, 3, 7, 9]]]), 1, draws(), 20, 30
    )
    assert moved.tolist() == [[[23, 3, 28, 9]]]


@pytest.mark.parametrize(
    ("method", "level"),
    [
        ("rotation", 30),
        ("shear", 15),
        ("translation", 4),
        ("zoom", 0.3),
        ("crop", 0.2),
        ("flip_vertical", 0.5),
    ],
)
def test_masks_and_boxes_move_with_the_image(method, level):
    masks, moving = torch.zeros(4, 40, 60, dtype=torch.int64), Perturbation.named(method)()
    masks[:, 12:22, 20:36] = 7
    scene = Scene(Dataset("image", (1, 40, 60), np.arange(4), np.arange(4), None, input_range=(0, 1)))
    images = moving.apply(masks[:, None] / 7, level, draws(4), scene)
    moved = moving.move_masks(masks, level, draws(4))
    assert (
        set(moved.unique().tolist()) == {0, 7}
        and ((images[:, 0] > 0.5) != (moved == 7)).float().mean() < 0.003
    )
    boxes = moving.move_boxes(torch.tensor([20.0, 12, 36, 22]).expand(4, 1, 4), level, draws(4), 40, 60)
    for mask, (box,) in zip(moved, boxes, strict=True):
        pixels = mask.nonzero().flip(1)
        assert (torch.cat([pixels.amin(0), pixels.amax(0) + 1]) - box).abs().max() <= 1


def test_contrast_keeps_each_channels_mean():
    made = disturbed(PICTURES, "contrast", 0.6)
    np.testing.assert_allclose(made.mean((2, 3)), PICTURES.mean((2, 3)), atol=1e-6)
    np.testing.assert_allclose(made.std((2, 3)), 0.4 * PICTURES.std((2, 3)), atol=1e-6)


def test_brightness_adds_to_the_hsv_value_and_saturates():
    import colorsys

    for colour in ([0.2, 0.5, 0.1], [0, 0, 0], [0.9, 0.3, 0]):
        hue, saturation, value = colorsys.rgb_to_hsv(*colour)
        made = disturbed(np.reshape(colour, (1, 3, 1, 1)), "brightness", 0.3).ravel()
        assert made == pytest.approx(colorsys.hsv_to_rgb(hue, saturation, min(1, value + 0.3)), abs=1e-6)
    assert disturbed([[[[250]]]], "brightness", 10 / 255, ends=(0, 255)) == 255


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(32, 32), (17, 23), (18, 34), (9, 5), (8, 3), (1, 1), (70, 130)])
def test_jpeg_gives_the_very_pixels_of_the_codec(channels, size):
    noise = np.random.default_rng(0).integers(256, size=(channels, *size))
    images = np.array([noise, noise // 128 * 255, np.sort(noise), np.full_like(noise, 77)], np.uint8)
    for quality in (1, 7, 25, 50, 80, 99):
        for image, made in zip(images, disturbed(images, "jpeg", 100 - quality, ends=(0, 255)), strict=True):
            stored = image[0] if channels == 1 else image.transpose(1, 2, 0)
            Image.fromarray(stored).save(file := BytesIO(), "JPEG", quality=quality)
            np.testing.assert_allclose(made, np.atleast_3d(Image.open(file)).transpose(2, 0, 1), atol=1e-3)


@pytest.mark.parametrize("method", ["snow", "rain"])
def test_precipitation_covers_the_stated_share(method):
    assert (disturbed(np.zeros((20, 1, 160, 160)), method, 0.2) > 0).mean() == pytest.approx(0.2, abs=0.01)


def test_frequency_noise_stays_in_its_band_at_twenty_decibels():
    added = disturbed(WAVES, "frequency_noise", 0.1, band=(0.1, 0.2)) - WAVES
    energy, frequencies = np.abs(np.fft.rfft(added)) ** 2, np.fft.rfftfreq(64)
    assert energy[..., (frequencies < 0.1) | (frequencies > 0.2)].sum() < 1e-8 * energy.sum()
    np.testing.assert_allclose(10 * np.log10(WAVES.var((0, 2)) / (added**2).mean(2)), 20, atol=1e-3)


def test_a_moving_average_of_four_ignores_noise_at_a_quarter():
    made = disturbed(WAVES, "frequency_noise", 1, band=(0.25, 0.25))
    assert np.abs(made - WAVES).max() > 1
    np.testing.assert_allclose(made[..., -4:].mean(2), WAVES[..., -4:].mean(2), atol=1e-3)
    with pytest.raises(InputError, match="multiples of 1/64"):
        disturbed(WAVES, "frequency_noise", 1, band=(0.101, 0.102))


def test_sensor_faults_on_standardised_input():
    x = (WAVES - WAVES.mean((0, 2), keepdims=True)) / WAVES.std((0, 2), keepdims=True)
    np.testing.assert_allclose(disturbed(x, "drift", 0.3)[..., -1] - x[..., -1], 0.3, atol=1e-5)
    np.testing.assert_allclose(
        (disturbed(x, "drift", 0.3, shape="ramp") - x)[0, 0], np.linspace(0, 0.3, 64), atol=1e-5
    )
    np.testing.assert_allclose(disturbed(x, "fading", 0.3), 0.7 * x, atol=1e-5)
    np.testing.assert_allclose(np.sort(disturbed(x, "spikes", 13) - x)[0, 0], [0] * 63 + [13], atol=1e-5)
    assert ((np.diff(disturbed(x, "stuck_sensor", 0.25)) == 0).sum(2) == 16).all()
    failing = np.abs(disturbed(x, "drift", 1, sensors=0.5) - x).max(2) > 0.5
    assert (failing.sum(1) == 1).all() and failing.any(0).all()


@pytest.mark.parametrize("method", ["gaps", "dropped_steps"])
def test_interpolation_restores_a_straight_line(method):
    line = np.broadcast_to(np.arange(1.0, 41), (30, 1, 40))
    interior = disturbed(line, method, 0.25, fill="zero")[:, 0, -1] != 0
    assert ((disturbed(line, method, 0.25, fill="zero") == 0).sum(2) == 10).all() and interior.sum() > 15
    np.testing.assert_allclose(disturbed(line, method, 0.25)[interior], line[interior], atol=1e-5)


@pytest.mark.parametrize(("clock", "slope"), [("fast", 1.4), ("slow", 0.9), ("skip", 3)])
def test_a_wrong_clock_changes_a_lines_slope(clock, slope):
    made = disturbed(np.broadcast_to(np.arange(40.0), (9, 1, 40)), "irregular_sampling", 0.1, clock=clock)
    assert np.isclose(np.diff(made), slope, atol=1e-4).any(2).all()


def test_table_faults():
    x = np.random.default_rng(0).normal(size=(4001, 2)) * [1, 100]
    np.testing.assert_allclose((disturbed(x, "noise", 0.2) - x).std(0), [0.2, 20], rtol=0.04)
    np.testing.assert_allclose(np.abs(disturbed(x, "outliers", 1) - x)[0], 5 * x.std(0), rtol=1e-4)
    np.testing.assert_allclose(disturbed(x, "missing_cells", 1)[0], np.median(x, 0), rtol=1e-5)
    assert np.isnan(disturbed(x, "missing_cells", 0.3, fill="nan")).mean() == pytest.approx(0.3, abs=0.02)
    valid = {"range": {0: (-10, 10)}}
    assert set(disturbed(x, "range_edges", 1, constraints=valid)[:, 0]) == {-10, 10}
    assert set(disturbed(x, "out_of_range", 1, constraints=valid)[:, 0]) == {-20, 20}
    assert np.array_equal(disturbed(x, "noise", 1, columns=[1])[:, 0], x[:, 0].astype(np.float32))


def test_a_swap_always_gives_another_category():
    x, features = np.arange(300)[:, None] % 3, (Feature("c", "c", "category", ("a", "b", "c")),)
    assert set((disturbed(x, "category_swaps", 1, features=features) - x).ravel() % 3) == {1, 2}
    with pytest.raises(InputError, match="no categorical column"):
        disturbed(x, "category_swaps", 1)
