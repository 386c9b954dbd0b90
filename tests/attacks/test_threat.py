"""Properties of the geometry, on random inputs."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from proofmark.components.attacks.boundary import move_to_plane
from proofmark.components.attacks.region import Region
from proofmark.components.threat import ORDER, Domain, Threat, size

seeds, norms, budgets = st.integers(0, 2**16), st.sampled_from(list(ORDER)), st.floats(1e-3, 3)


@given(seeds, norms, budgets, st.sampled_from([1.0, 1e5]))
def test_any_proposal_is_made_valid(seed, norm, eps, magnitude):
    random = np.random.default_rng(seed)
    x = np.c_[
        random.random((8, 2)) * magnitude, random.integers(0, 5, 8), np.eye(3)[random.integers(0, 3, 8)]
    ]
    x = torch.tensor(x, dtype=torch.float32)
    scale, grid = torch.tensor([[0.5, 0, 2, 1, 1, 1], [0, 0, 1, 1, 1, 1]], dtype=torch.float64)
    threat = Threat(norm, eps, Domain(0, 5 * magnitude, scale, grid, ((3, 4, 5),)))
    proposals = x + torch.tensor(random.normal(0, 2, x.shape), dtype=torch.float32)
    proposals[0, 0] = torch.nan
    points = threat.realise(x, proposals)
    change = (points.double() - x.double())[:, [0, 2, 3, 4, 5]] / scale[[0, 2, 3, 4, 5]]
    assert threat.admits(x, points).all()
    assert (size(change, norm) <= eps * (1 + 1e-8)).all()
    assert torch.equal(points[:, 1], x[:, 1]) and torch.equal(points[:, 2:], points[:, 2:].round())
    assert (points >= 0).all() and (points[:, 3:].sum(1) == 1).all()


def test_invalid_points_are_not_admitted():
    scale, grid = torch.tensor([[1, 0, 9, 9, 9], [0, 0, 1, 1, 1]], dtype=torch.float64)
    threat = Threat("linf", 0.2, Domain(0, 5, scale, grid, ((3, 4),)))
    points = torch.tensor([[0.1, 0.5, 2, 1, 0]]).repeat(7, 1)
    x = points.clone()
    for row, (column, wrong) in enumerate(
        [(0, 0.31), (0, -0.01), (0, torch.nan), (1, 0.51), (2, 2.5), (4, 1)], 1
    ):
        points[row, column] = wrong
    assert threat.admits(x, points).tolist() == [True] + [False] * 6


@given(seeds, norms, budgets)
def test_projection_lands_inside_and_leaves_the_inside_alone(seed, norm, eps):
    generator = torch.Generator().manual_seed(seed)
    region = Region.around(torch.rand(4, 3, 5, generator=generator), norm, eps, 0, 1)
    projected = region.project(torch.randn(4, 3, 5, generator=generator))
    assert (size(projected - region.centre, norm) <= eps + 1e-5).all()
    assert projected.min() >= 0 and projected.max() <= 1
    inside = region.random_point(generator)
    assert torch.allclose(region.project(inside), inside, atol=1e-5)


@given(seeds, st.sampled_from(["linf", "l1"]), st.floats(-0.5, 0.5))
def test_the_move_to_a_plane_is_as_short_as_a_linear_program_finds(seed, norm, rise):
    random, n = np.random.default_rng(seed), 12
    x, normal = random.random(n), random.normal(size=n)
    centre, plane = (torch.tensor(values[None], dtype=torch.float32) for values in (x, normal))
    move = move_to_plane(Region.around(centre, norm, np.inf, 0, 1), centre, plane, torch.tensor([rise]))
    sizes = np.ones((n, 1)) if norm == "linf" else np.eye(n)
    extra = sizes.shape[1]
    best = linprog(
        np.r_[np.zeros(n), np.ones(extra)],
        A_ub=np.block([[np.eye(n), -sizes], [-np.eye(n), -sizes]]),
        b_ub=np.zeros(2 * n),
        A_eq=[np.r_[normal, np.zeros(extra)]],
        b_eq=[rise],
        bounds=[*zip(-x, 1 - x, strict=True), *[(0, None)] * extra],
    )
    assert abs((move * plane).sum() - rise) < 1e-4
    assert abs(size(move, norm) - best.fun) < 1e-4
