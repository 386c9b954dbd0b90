import numpy as np
import pytest
import torch
from known_models import attack, subject_for, survivors
from opened import attacked
from tiny_problems import blobs, threshold_segmenter

from proofmark.components.threat import Domain
from proofmark.components.threats import threat_for

WEIGHTS = torch.randn(1, 10, 10, generator=torch.Generator().manual_seed(0))
GREY = np.full((1, 1, 10, 10), 0.5, np.float32)
MOST = float(torch.nn.functional.avg_pool2d(WEIGHTS.abs(), 3, 1).max() * 9 / 2)
"""By how much the best square of side 3 moves the linear model."""


def linear(margin):
    def network(x):
        score = margin + ((x - 0.5) * WEIGHTS).sum((1, 2, 3))
        return torch.stack([score, 0 * score], 1)

    return network


@pytest.mark.parametrize(("share", "left"), [(0.99, [1, 0]), (1.01, [1, 1])])
def test_the_best_square_of_a_linear_model_is_found(share, left):
    found = attack(subject_for(linear(share * MOST), GREY, [0]), "patch", eps=[0.089, 0.09])
    assert survivors(found) == left


def test_a_patch_keeps_to_its_place():
    (found,) = attack(subject_for(linear(0.1), GREY, [0]), "patch", eps=0.09, place=[6, 1])
    _, rows, columns = np.nonzero(found.examples[0] != 0.5)
    assert set(rows) <= {1, 2, 3} and set(columns) <= {6, 7, 8}


def test_only_a_square_is_admitted():
    x, threat = torch.from_numpy(GREY).repeat(3, 1, 1, 1), threat_for("patch", 0.09, Domain(0.0, 1.0))
    points = x.clone()
    points[0, 0, 2:5, 4:7], points[1, 0, [0, 3], 0], points[2, 0, 0, 0] = 1, 1, 1.5
    assert threat.admits(x, points).tolist() == [True, False, False]


def test_a_patch_turns_every_pixel_that_it_covers():
    x, _ = blobs(2)
    (found,) = attacked(threshold_segmenter(), (x, x > 0.5), {"method": "patch", "eps": 1 / 16, "tries": 1})
    assert found.rows["wrong_pixels"].tolist() == [16, 16]
