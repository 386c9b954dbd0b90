"""Bounds that can be worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from verification.networks import COMPLETE, METHODS, Graph, L, R, bounds_text, box, dense, network, subject

from proofmark.components.threat import Domain
from proofmark.components.verification.bounds.ascent import Dual
from proofmark.components.verification.bounds.crown import crown_bounds, enclosing, substitute
from proofmark.components.verification.bounds.intervals import interval_bounds
from proofmark.components.verification.bounds.zonotopes import band, forward_bounds
from proofmark.components.verification.certificates import certify
from proofmark.components.verification.deadline import NEVER
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.solvers.exact import exact_stars
from proofmark.components.verification.solvers.programs import Program
from proofmark.components.verification.verifier import Verifier

SQUARE = box([-1, -1], [1, 1])
ONE = torch.ones(1, 1, dtype=torch.float64)


def ends(bounds):
    return pytest.approx([bounds.lower[-1].item(), bounds.upper[-1].item()], abs=1e-6)


def backward_range(net, region, *enclose):
    """Without the help of intervals on the output."""
    lines = enclosing(net, interval_bounds(net, region), *enclose)
    least = substitute(net, net.last, torch.cat([ONE, -ONE]), lines, None).minimum(region)
    return pytest.approx([least[0].item(), -least[1].item()], abs=1e-6)


def test_ranges_of_two_relus():
    assert ends(interval_bounds(network(R), SQUARE)) == [0, 4]
    assert backward_range(network(R), SQUARE, band) == [-1, 3]
    assert backward_range(network(R), SQUARE) == [0, 3]
    assert ends(forward_bounds(network(R), SQUARE)) == [0, 3]
    assert ends(crown_bounds(network(R), SQUARE)) == [0, 3]


def test_residual_branches_share_their_symbols():
    g = Graph(1, 2)
    v = g.Relu(g.x)
    net = network(g.model(g.Sub(g.MatMul(v, [[1.0], [2.0]]), g.MatMul(g.Relu(v), [[1.0], [2.0]]))))
    assert ends(forward_bounds(net, box([1, 1], [2, 2]))) == [0, 0]
    assert ends(forward_bounds(network(dense(([[1], [1]], [0, 0]), ([[1, -1]], [0]))), box([1], [2]))) == [
        0,
        0,
    ]
    twice = g.MatMul(g.Sub(v, v), [[1.0], [1.0]])
    assert ends(forward_bounds(network(g.model(twice)), SQUARE)) == [0, 0]


def test_alpha_lifts_the_lower_bound_of_one_relu():
    net, region = network(dense(([[1]], [0]), ([[1]], [0]))), box([-1], [2])
    dual = Dual(net, region, interval_bounds(net, region), net.last)
    assert dual.confirm(dual.roots(ONE)).item() == pytest.approx(-1)
    tuned = dual.tune(dual.roots(ONE), 20, 0.5, NEVER, torch.inf)
    assert dual.confirm(tuned.branches).item() == pytest.approx(0, abs=1e-6)


def test_beta_enforces_a_split():
    g = Graph(1, 1)
    net, region = network(g.model(g.Sub(g.Relu(g.x), g.x))), box([-1], [1])
    dual, one = Dual(net, region, interval_bounds(net, region), net.last), ONE.float()
    branch = replace(
        dual.roots(ONE), upper=0 * one, neuron=0 * one.long(), side=one, edge=0 * one, beta=0 * one
    )
    assert dual.confirm(branch).item() == pytest.approx(-1)
    assert dual.confirm(replace(branch, beta=one)).item() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_branching_decides_what_bounds_cannot(check, method):
    above = {
        level: check(R, bounds_text([-1, -1], [1, 1]) + f"(assert (>= Y_0 {level}))", method, 2, 1)
        for level in (2.5, 1.5)
    }
    assert above[2.5].result == ("proven" if method in COMPLETE else "undetermined")
    assert above[2.5].verifier.method == ("complete" if method in COMPLETE else "incomplete")
    assert above[1.5].result == "falsified"
    assert above[1.5].counterexample.replayed_output[0] >= 1.5


def program_range(program):
    output = len(program.relus) + 2
    return [program.least(output, 1.0, NEVER).bound, -program.least(output, -1.0, NEVER).bound]


def test_four_exact_stars_and_one_relaxed():
    program = Program(network(R), crown_bounds(network(R), SQUARE))
    assert program_range(program) == pytest.approx([0, 3], abs=1e-6)
    ranges = np.array([program_range(program) for _ in exact_stars(program, NEVER, lambda: False)])
    assert len(ranges) == 4
    assert [ranges.min(), ranges.max()] == pytest.approx([0, 2], abs=1e-6)


def test_mip_is_exact():
    program = Program(network(R), crown_bounds(network(R), SQUARE), integer=True)
    assert program_range(program) == pytest.approx([0, 2], abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_bounds_on_a_linear_model_are_exact(method):
    bounds = Verifier.named(method)().bounds(network(L), box([0.4, 0.4], [0.6, 0.6]), NEVER)
    assert bounds.lower[-1][0].tolist() == pytest.approx([0.3, 0], abs=1e-9)
    assert bounds.upper[-1][0].tolist() == pytest.approx([1.7, 0], abs=1e-9)


@pytest.mark.parametrize(
    ("x", "norm", "radius"),
    [
        ((0.5, 0.5), "linf", 1 / 7),
        ((0.1, 0.8), "linf", 0.175),
        ((0.5, 0.5), "l2", 0.2),
        ((0.5, 0.5), "l1", 0.25),
        ((0.1, 0.8), "l2", (0.1**2 + 0.175**2) ** 0.5),
    ],
)
def test_radius_bracket(x, norm, radius):
    question = Certificate(norm=norm, eps=0.4, radius=True, radius_steps=24)
    [row] = certify(question, subject(L, [x], [0]), Domain(0, 1))[0].rows.itertuples()
    assert radius - 1e-4 < row.proven_radius < radius < row.broken_radius + 1e-7 < radius + 1e-4


def test_dominance_and_relevance():
    question = Certificate(method="zonotope", eps=[0.1, 0.2], dominance=True, relevance=True)
    small, large = (
        condition.arrays for condition in certify(question, subject(L, [[0.5, 0.5]], [0]), Domain(0, 1))
    )
    assert [small["output_lower"][0, 0], small["output_upper"][0, 0]] == pytest.approx([0.3, 1.7], abs=1e-5)
    assert small["relevance"][0].tolist() == pytest.approx([0.3, 0.4])
    assert (small["dominant"][0], large["dominant"][0]) == (0, -1)
