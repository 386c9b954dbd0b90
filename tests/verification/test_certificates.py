"""Certificates around samples."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from verification.networks import COMPLETE, METHODS, SUM, THRESHOLD, R, dense, random_dense, subject

from proofmark.components.errors import SoundnessError, Unsupported
from proofmark.components.problems.regression import Regression
from proofmark.components.threat import Domain, Threat
from proofmark.components.verification import decision
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.certificates import certify
from proofmark.components.verification.deadline import OutOfTime
from proofmark.components.verification.methods.crown import Crown
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.samples import Sample
from proofmark.components.verification.screening import Screen

FIVE = subject(THRESHOLD, [[0.9], [0.7], [0.55], [0.2], [0.4]], [0, 0, 0, 1, 0])
UNIT = Domain(0, 1)


def verdicts(target, domain=UNIT, **question):
    return [condition.rows.verdict.tolist() for condition in certify(Certificate(**question), target, domain)]


@pytest.mark.parametrize("method", METHODS)
def test_the_exact_curve(method):
    conditions = certify(Certificate(method=method, eps=[0.45, 0, 0.1, 0.25, 0.35]), FIVE, UNIT)
    assert [condition.level for condition in conditions] == [0, 0.1, 0.25, 0.35, 0.45]
    assert [condition.rows.correct.sum() for condition in conditions] == [4, 3, 2, 1, 0]
    for condition in conditions:
        broken = condition.rows["index"][condition.rows.verdict == "broken"].tolist()
        assert sorted(condition.examples) == broken
        assert len(broken) == 5 - condition.rows.correct.sum()
        batch, points = (
            FIVE.data.batch(np.array(broken)),
            torch.tensor(np.stack([condition.examples[i] for i in broken])),
        )
        assert Threat("linf", condition.level, UNIT).admits(batch.x, points).all()
        assert (FIVE.model.scores(points).argmax(1) != batch.y).all()


def test_range_scale_and_frozen_columns():
    assert verdicts(subject(SUM, [[0.05, 0.7]], [0]), eps=0.15) == [["proven"]]
    row = subject(SUM, [[0.4, 0.4]], [0])
    for scale, radius in (([1, 0], 0.3), ([2, 1], 0.1)):
        domain = Domain(0, 1, torch.tensor(scale).double())
        assert verdicts(row, domain, eps=[radius - 1e-3, radius + 1e-3]) == [["proven"], ["broken"]]
    domain = Domain(0, 1, torch.tensor([0.3, 0.4]).double())
    assert verdicts(row, domain, norm="l2", eps=[0.599, 0.601]) == [["proven"], ["broken"]]


def test_a_step_that_the_grid_forbids_breaks_nothing():
    domain = Domain(0, 1, grid=torch.tensor([0.25]).double())
    assert verdicts(subject(THRESHOLD, [[0.7]], [0]), domain, eps=[0.1, 0.22, 0.3]) == [
        ["proven"],
        ["open"],
        ["broken"],
    ]


@pytest.mark.parametrize(
    ("activation", "norm"), [("Relu", "linf"), ("Relu", "l2"), ("Tanh", "linf"), ("Sigmoid", "l2")]
)
@pytest.mark.parametrize("method", ["input_split", "beta_crown"])
def test_verdicts_agree_with_a_fine_grid(activation, norm, method):
    model = random_dense(5, (2, 8, 8, 1), activation)
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 401)] * 2)
    values = subject(model, grid.numpy(), []).model.scores(grid)
    centre = values[len(grid) // 2]
    swing = float((values - centre)[grid.norm(2 if norm == "l2" else np.inf, 1) <= 1].abs().max())
    for factor, verdict in ((1.02 if activation == "Relu" else 1.2, "proven"), (0.98, "broken")):
        target = subject(model, [[0, 0]], [centre.tolist()], Regression(tolerance=factor * swing))
        assert verdicts(target, Domain(), method=method, norm=norm, eps=1, timeout=10) == [[verdict]]


@pytest.mark.parametrize("method", METHODS)
def test_a_regressors_errors_are_upper_bounds(method):
    target = subject(R, [[0, 0]], [[0]], Regression(tolerance=2.5))
    [row] = certify(Certificate(method=method, eps=1, precision=0.01), target, Domain())[0].rows.itertuples()
    assert row.output_lower <= 0
    assert 2 <= row.output_upper == row.absolute_error <= (2.02 if method in COMPLETE else 4.001)
    assert row.squared_error == pytest.approx(row.absolute_error**2)
    assert row.verdict == ("proven" if method in COMPLETE else "open")


def test_v4_a_timeout_moves_neither_end_of_the_bracket(monkeypatch):
    def prove(self, task):
        if 0.12 < task.region.radius < 0.24:
            raise OutOfTime
        return bool(task.region.radius < 0.1001)

    monkeypatch.setattr(Crown, "prove", prove)
    monkeypatch.setattr(Crown, "starts_with", None)
    conditions = certify(
        Certificate(method="crown", eps=[0.1, 0.15, 0.25], radius=True),
        subject(THRESHOLD, [[0.7]], [0]),
        UNIT,
    )
    assert [condition.rows.verdict[0] for condition in conditions] == ["proven", "open", "broken"]
    assert conditions[0].rows.proven_radius[0] == pytest.approx(0.1, abs=1e-3)
    assert 0.2 <= conditions[0].rows.broken_radius[0] <= 0.25


def test_ends_of_the_bracket_that_nothing_established():
    rows = certify(Certificate(eps=0.1, radius=True), FIVE, UNIT)[0].rows
    assert np.isnan(rows.broken_radius[0])
    assert (rows.proven_radius[0], rows.proven_radius[4], rows.broken_radius[4]) == (0.1, 0, 0)


@pytest.mark.parametrize("in_batches", [False, True])
def test_v7_a_sample_both_proven_and_broken_fails_the_run(monkeypatch, in_batches):
    if in_batches:
        real = Crown.bounds
        monkeypatch.setattr(
            Crown,
            "bounds",
            lambda self, net, box, limit: real(self, net, Region(box.centre, box.centre), limit),
        )
    else:
        monkeypatch.setattr(Crown, "prove", lambda self, task: True)
        monkeypatch.setattr(Screen, "attack", lambda *_: None)
    with pytest.raises(SoundnessError, match="Sample 2"):
        verdicts(FIVE, method="crown", eps=0.1)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize(
    ("method", "norm", "activation"),
    [
        ("interval", "linf", "Relu"),
        ("zonotope", "linf", "Relu"),
        ("crown", "l2", "Relu"),
        ("crown", "l1", "Tanh"),
    ],
)
def test_a_batch_proves_exactly_what_its_samples_would_alone(monkeypatch, method, norm, activation, outputs):
    model, x = random_dense(1, (4, 8, 8, outputs), activation), np.random.default_rng(0).normal(size=(12, 4))
    scores = subject(model, x, []).model.scores(torch.tensor(x).float()).numpy()
    target = subject(model, x, *([scores.argmax(1)] if outputs > 1 else [scores, Regression(0.25)]))
    monkeypatch.setattr(decision, "attack", lambda *_, **__: None)

    def proven():
        return (
            np.array(verdicts(target, Domain(), method=method, norm=norm, eps=[0.03, 0.1, 0.4])) == "proven"
        )

    with monkeypatch.context() as patch:
        patch.setattr(Sample, "examine", lambda *_: None)
        together = proven()
    monkeypatch.setattr(Screen, "bound", lambda *_: None)
    assert together.tolist() == proven().tolist() and 0 < together.mean() < 1


def test_a_random_model_gets_no_proof():
    with pytest.raises(Unsupported, match="random"):
        verdicts(subject(THRESHOLD, [[0.9]], [0], random=True), eps=0.1)


def test_a_graph_that_is_not_the_model_gets_no_proof():
    with pytest.raises(Unsupported, match="differ"):
        verdicts(
            subject(THRESHOLD, [[0.9]], [0], scores=lambda x: torch.cat([x - 0.85, 0.85 - x], 1)), eps=0.1
        )


@pytest.mark.parametrize("method", ["mip", "star"])
def test_the_solver_methods_refuse_a_curve(method):
    with pytest.raises(Unsupported, match="tanh"):
        verdicts(
            subject(random_dense(0, (1, 3, 1), "Tanh"), [[0.5]], [[0]], Regression(9)), method=method, eps=0.1
        )


def test_a_probability_that_ties_in_float32_gets_no_proof():
    tiny = subject(dense(([[-1e-8], [1e-8]], [0, 0])), [[30]], [1])
    model = replace(
        tiny.model,
        scores=lambda x: tiny.model.scores(x).softmax(1).log(),
        before_activation=tiny.model.scores,
    )
    assert verdicts(replace(tiny, model=model), Domain(), eps=29.5, timeout=1) != [["proven"]]
