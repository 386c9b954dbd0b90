"""What holds for every perturbation. A new one needs a row in `ROWS`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from proofmark.components.constraints import Constraints
from proofmark.components.data.dataset import Dataset, Feature
from proofmark.components.perturbations.disturbance import Disturbance
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.perturbations.scene import Scene

ROWS = {
    "brightness": ["image"],
    "category_swaps": ["table"],
    "contrast": ["image"],
    "crop": ["image"],
    "darkness": ["image"],
    "defocus_blur": ["image"],
    "desaturation": ["colour"],
    "drift": ["series"],
    "dropped_steps": ["series"],
    "fading": ["series"],
    "flip_horizontal": ["image"],
    "flip_vertical": ["image"],
    "fog": ["image"],
    "frequency_noise": ["series"],
    "gaps": ["series"],
    "gaussian_blur": ["image"],
    "gaussian_noise": ["image", "series", "table"],
    "irregular_sampling": ["series"],
    "jpeg": ["image"],
    "lost_columns": ["image"],
    "lost_lines": ["image"],
    "lost_pixels": ["image"],
    "missing_cells": ["table"],
    "motion_blur_horizontal": ["image"],
    "motion_blur_vertical": ["image"],
    "noise": ["series", "table"],
    "out_of_range": ["series", "table"],
    "outliers": ["series", "table"],
    "poisson_noise": ["image"],
    "rain": ["image"],
    "range_edges": ["series", "table"],
    "rotation": ["image"],
    "salt_and_pepper": ["image"],
    "shear": ["image"],
    "snow": ["image"],
    "spikes": ["series"],
    "stuck_sensor": ["series"],
    "translation": ["image"],
    "zoom": ["image"],
}
IMAGES = {"grey": ((1, 8, 8), (0, 1)), "colour": ((3, 32, 20), (0, 1)), "bytes": ((4, 70, 66), (0, 255))}
IMAGES["signed"] = ((3, 9, 5), (-1, 1))
CASES = [
    (name, case)
    for name, kinds in ROWS.items()
    for kind in kinds
    for case in (IMAGES if kind == "image" else [kind])
]
FEATURES = (
    Feature("a", "a"),
    Feature("count", "count", "integer"),
    Feature("fixed", "fixed"),
    Feature("shift", "shift", "category", ("early", "late", "night")),
    *(Feature(f"site={name}", "site", "one_hot", (name,)) for name in "xyz"),
)


def scene_of(case, count=12):
    random, extra, constraints = np.random.default_rng(0), {}, Constraints()
    if case in IMAGES:
        shape, (low, high) = IMAGES[case]
        x = random.integers(0, 256, (count, *shape)) / 255 * (high - low) + low
        case, extra = "image", {"input_range": (low, high)}
    elif case == "series":
        x = random.normal(size=(count, 2, 24)) * [[1], [50]]
    else:
        count *= 20
        columns = [random.normal(size=count), random.integers(90, size=count), random.normal(size=count)]
        x = np.column_stack(
            [*columns, random.integers(3, size=count), np.eye(3)[random.integers(3, size=count)]]
        )
        extra, constraints = {"features": FEATURES}, Constraints(frozen=("fixed",), range={"count": (0, 100)})
    x = x.astype(np.float32)
    data = Dataset(case, x.shape[1:], np.arange(count), np.zeros(count, int), x.__getitem__, **extra)
    return Scene(data, constraints)


def bound(name, scene, seed=0):
    return Disturbance(Perturbation.named(name)(), scene, seed)


def test_every_built_in_has_a_row():
    ours = {
        name
        for name, method in Perturbation.registered().items()
        if method.__module__.startswith(Perturbation.package)
        and not issubclass(method, WeightPerturbation)
        and method.needs.data != ("text",)
    }
    assert ours == set(ROWS)


@pytest.mark.parametrize(("name", "case"), CASES)
def test_presets_keep_shape_range_and_source_and_grow_stronger(name, case):
    scene = scene_of(case)
    disturbance, batch = bound(name, scene), scene.data.batch(slice(None))
    source, changes = batch.x.clone(), []
    assert len(disturbance.perturbation.levels) == 5
    assert torch.equal(disturbance(batch, 0), source)
    for level in disturbance.perturbation.levels:
        made = disturbance(batch, level)
        assert made.shape == source.shape and made.dtype == torch.float32 and made.isfinite().all()
        if scene.data.input_range:
            assert scene.ends[0] <= made.min() and made.max() <= scene.ends[1]
        changes.append(float((made - source).square().mean()))
    assert torch.equal(batch.x, source)
    assert changes[-1] > changes[0]


@pytest.mark.parametrize(("name", "case"), CASES)
def test_a_seed_gives_the_same_whatever_the_batch(name, case):
    scene = scene_of(case)
    disturbance, whole = bound(name, scene), scene.data.batch(slice(None))
    level = disturbance.perturbation.levels[3]
    made = disturbance(whole, level)
    for size in (1, 5):
        pieces = torch.cat([disturbance(batch, level) for batch in scene.data.batches(size)])
        torch.testing.assert_close(pieces, made, rtol=1e-6, atol=1e-6 * scene.span)
    assert torch.equal(bound(name, scene)(whole, level), made)
    assert torch.equal(bound(name, scene, seed=1)(whole, level), made) != (
        disturbance.perturbation.random and name not in ("drift", "fading")
    )


@pytest.mark.parametrize("name", [name for name, case in CASES if case == "table"])
@given(level=st.floats(0.01, 1), seed=st.integers(0, 2**32 - 1))
def test_rows_stay_valid_and_fixed_columns_never_change(name, level, seed):
    scene = scene_of("table", 2)
    batch = scene.data.batch(slice(None))
    made = bound(name, scene, seed)(batch, level)
    assert torch.equal(made[:, 2], batch.x[:, 2])
    assert set(made[:, 3].tolist()) <= {0, 1, 2}
    assert set(made[:, 4:].flatten().tolist()) <= {0, 1} and (made[:, 4:].sum(1) == 1).all()
    if name != "out_of_range":
        assert set(made[:, 1].tolist()) <= set(range(101))
