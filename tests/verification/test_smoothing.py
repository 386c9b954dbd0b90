"""Randomized smoothing against its known answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from known_models import linear, subject_for, threshold, total
from pydantic import ValidationError
from scipy.stats import binom, norm

from proofmark.components.assessment.bracket import check_bracket
from proofmark.components.assessment.metrics import measure
from proofmark.components.assessment.requirements import Requirement
from proofmark.components.errors import SoundnessError, Unsupported
from proofmark.components.problems.regression import Regression
from proofmark.components.threat import Domain
from proofmark.components.verification.questions import Certificate, Property
from proofmark.components.verification.smoothing.estimates import Spread, vote
from proofmark.components.verification.smoothing.noise import NoisyCopies
from proofmark.components.verification.smoothing.statistics import least_share, looks, lowest_rank, separated

UNIT = Domain(0, 1)


def smooth(subject, domain=UNIT, seed=0, **question):
    defaults = {"method": "smoothing", "sigma": 0.25, "eps": 0.1}
    return Certificate(**defaults | question).certify(subject, domain, seed)


def radii(subject, **question):
    return smooth(subject, radius=True, **question)[0].rows.certified_radius.to_numpy()


def constant(x):
    return torch.tensor([1.0, 0.0]).expand(len(x), 2)


@pytest.mark.parametrize(
    ("hits", "draws", "deviations"), [(100_000, 100_000, 3.8115), (1000, 1000, 2.4633), (990, 1000, 1.9780)]
)
def test_published_radii(hits, draws, deviations):
    assert norm.ppf(least_share(hits, draws, 0.001)) == pytest.approx(deviations, abs=1e-4)


def test_the_radius_of_a_linear_model_approaches_its_distance_from_below():
    subject = subject_for(linear, [[0.5, 0.5]], [0], gradients=False)
    found = [radii(subject, draws=draws)[0] for draws in (1000, 100_000)]
    assert found[0] < found[1] < 0.2 and found[1] > 0.194
    assert radii(subject, norm="linf")[0] == pytest.approx(found[1] / 2**0.5)


def test_s1_the_class_is_chosen_on_other_draws_than_bound_it():
    votes = (
        vote(NoisyCopies(threshold, torch.tensor([0.5]), 0.25, [seed]), 1000, 0.05) for seed in range(2000)
    )
    assert np.mean([one.radius > 0 for one in votes]) < 0.07


def test_s1_every_draw_is_fresh():
    seen = []
    subject = subject_for(lambda x: seen.append(x) or threshold(x[:, :1]), np.full((2, 4000), 0.7), [0, 0])
    radii(subject, draws=300)
    assert len(torch.cat(seen)) == len(torch.cat(seen)[:, :3].unique(dim=0)) == 2 * (100 + 300)
    assert torch.cat(seen).max() > 1


def test_s2_too_few_draws_abstain_or_cap_the_radius_and_say_so():
    subject = subject_for(constant, [[0.5], [0.5]], [0, 1])
    clean, _ = smooth(subject, draws=9)
    assert clean.rows.outcome.tolist() == ["abstained"] * 2 and "too few" in clean.notes[-1]
    assert clean.rows.prediction.tolist() == [-1, -1] and not clean.rows.correct.any()
    _, within, beyond = smooth(subject, draws=100, eps=[0.37, 0.38])
    assert within.rows.certified_radius.tolist() == pytest.approx([0.375, 0], abs=1e-3)
    assert within.rows.outcome.tolist() == ["certified", "wrong"]
    assert beyond.rows.outcome.tolist() == ["uncertified", "wrong"] and "0.375" in beyond.notes[-1]


def test_s2_abstentions_stay_in_the_denominator():
    clean, budget = smooth(subject_for(threshold, [[0.9], [0.5], [0.1], [0.55]], [0] * 4), draws=5000)
    figures = {one.metric: (one.value, one.n) for one in measure(clean, ["accuracy"])}
    assert figures == {"accuracy": (0.5, 4), "abstention_rate": (0.25, 4)}
    assert budget.rows.outcome.tolist() == ["certified", "abstained", "wrong", "uncertified"]


@pytest.mark.parametrize("normalised", [False, True])
def test_s3_the_noise_is_in_the_inputs_units_and_the_claim_is_labelled(normalised):
    from proofmark.components.models.load import open_model
    from proofmark.conf.intake import data_of, subject_of
    from proofmark.conf.spec_file import load_spec

    spec = load_spec({"model": {"normalize": {"mean": 0.5, "std": 0.1}} if normalised else {}})
    cut = 0 if normalised else 0.5
    source = open_model(spec.model, trust_code=False, given=lambda x: np.hstack([x - cut, cut - x]))
    data = data_of(spec, spec.data, source, (np.array([[0.7], [0.3]], np.float32), np.array([0, 1])))
    _, found = smooth(subject_of(spec, source, data)[0], draws=10_000, radius=True)
    assert found.rows.certified_radius.between(0.175, 0.2).all()
    [figure] = measure(found, ["accuracy"])
    assert (figure.norm, figure.alpha, figure.verdicts) == ("l2", 0.001, None)
    assert "not about the model as it is" in found.notes[0]


def test_a_certificate_meets_only_a_requirement_that_names_it_and_stays_out_of_the_bracket(tmp_path):
    _, found = smooth(subject_for(threshold, [[0.9]] * 30, [0] * 30), draws=200)
    figures = measure(found, ["accuracy"])
    assert Requirement(level=0.1, at_least=0.5).judge(figures).verdict == "undetermined"
    named = Requirement(method="smoothing", level=0.1, at_least=0.5).judge(figures)
    assert named.verdict == "meets" and "smoothed model" in named.reason
    shared = {"index": 0, "norm": "l2", "level": 0.1, "distance": 0.05}
    rows = [{"kind": "attack", "method": "pgd", "correct": False}]
    rows += [{"kind": "certificate", "method": "a_plugin", "correct": True}]
    pd.DataFrame([row | shared for row in rows]).to_parquet(tmp_path / "samples.parquet")
    check_bracket(tmp_path, tmp_path)
    rows[1]["verdict"] = "proven"
    pd.DataFrame([row | shared for row in rows]).to_parquet(tmp_path / "samples.parquet")
    with pytest.raises(SoundnessError):
        check_bracket(tmp_path, tmp_path)


@pytest.mark.parametrize("share", [0.5, 0.8413, 0.99])
def test_the_sequential_test_keeps_alpha_exactly(share):
    """The chance that any look overstates the share, from the binomial law itself."""
    alive, done, wrong = np.ones(1), 0, 0.0
    for count, risk in looks(10_000, 0.001):
        alive = np.convolve(alive, binom.pmf(np.arange(count - done + 1), count - done, share))
        overstated, done = least_share(np.arange(count + 1), count, risk) > share, count
        wrong, alive[overstated] = wrong + alive[overstated].sum(), 0
    assert 0.0003 < wrong <= 0.001
    assert sum(risk for _, risk in looks(100_000, 0.001)) == pytest.approx(0.001)


def test_the_sequential_test_certifies_the_same_samples_with_far_fewer_draws():
    subject = subject_for(threshold, np.linspace(0.31, 1.3, 40)[:, None], [0] * 40)
    quick, full = (smooth(subject, eps=[0.25, 0.5], radius=radius) for radius in (False, True))
    assert [one.rows.correct.tolist() for one in quick] == [one.rows.correct.tolist() for one in full]
    assert quick[0].rows.draws.mean() < 15_000 and (full[0].rows.draws == 100_000).all()


def test_draws_depend_on_the_seed_and_the_position_alone():
    subject = subject_for(threshold, np.full((20, 1), 0.7), [0] * 20)
    whole = radii(subject, draws=2000)
    assert radii(replace(subject, data=subject.data.subset(slice(13, 19))), draws=2000).tolist() == list(
        whole[13:19]
    )
    assert len(set(whole)) > 10 and (radii(subject, draws=2000, seed=1) != whole).any()


def test_noise_follows_the_columns_budgets():
    subject = subject_for(total, [[0.4, 0.4]], [0])
    assert 0.145 < radii(subject, domain=Domain(0, 1, torch.tensor([2.0, 0.0]).double()))[0] < 0.15


def test_nan_answers_and_random_models_certify_nothing():
    assert not radii(subject_for(lambda x: threshold(x) * np.nan, [[0.9]], [0]), draws=500).any()
    with pytest.raises(Unsupported, match="random"):
        smooth(subject_for(threshold, [[0.9]], [0], random=True))
    half = subject_for(lambda x: x.where(x > 0.5, np.nan), [[0.5]], [[0.5]], problem=Regression(10))
    assert smooth(half, draws=500)[1].rows[["correct", "absolute_error"]].values.tolist() == [[False, np.inf]]


def test_prediction_abstains_unless_the_top_two_differ():
    assert separated(np.array([5, 70, 25]), 0.001) and not separated(np.array([60, 40, 0]), 0.001)


def test_order_statistics():
    assert lowest_rank(1000, 1, 0.0005) == 122  # The 122nd largest is the 879th smallest.
    assert lowest_rank(10, 3, 0.0005) == 0


def test_a_nan_counts_against_both_bounds():
    spread = Spread(np.array([[3, np.nan, 1, 2, 4], [5, 1, 4, 2, 3], [np.nan] * 5]).T)
    ends = [np.stack(spread.between(rank), 1).tolist() for rank in (0, 1, 2)]
    nothing = [-np.inf, np.inf]
    assert ends == [[nothing] * 3, [nothing, [1, 5], nothing], [[1, 4], [2, 4], nothing]]
    assert spread.median.tolist() == [2, 3, -np.inf]


def test_at_one_radius_a_regressors_certificate_and_bounds_share_one_alpha():
    """The median of x at 0 moves by the radius itself, so a bound within it or a certificate is wrong."""
    subject = subject_for(lambda x: x, np.zeros((400, 1)), np.zeros((400, 1)), problem=Regression(0.0999))
    rows = smooth(subject, Domain(), draws=200, alpha=0.2)[1].rows
    assert 0.1 < (rows.correct | (rows.output_lower > -0.1) | (rows.output_upper < 0.1)).mean() < 0.24


def test_the_median_of_a_linear_regressor():
    subject = subject_for(
        lambda x: x @ torch.tensor([[3.0], [4.0]]), [[0.5, 0.5]], [[3.5]], problem=Regression(1)
    )
    _, near, far, beyond = (one.rows.iloc[0] for one in smooth(subject, eps=[0.1, 0.21, 2]))
    assert 2.97 < near.output_lower < 3 and 4 < near.output_upper < 4.03
    assert 0.5 < near.absolute_error < 0.53 and near.output == pytest.approx(3.5, abs=0.02)
    assert (near.correct, far.correct) == (True, False) and 0.19 < near.certified_radius < 0.2
    assert (beyond.output_lower, beyond.output_upper) == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"method": "smoothing"}, "needs sigma"),
        ({"method": "crown", "sigma": 1}, "does not take 'sigma'"),
        ({"method": "smoothing", "sigma": 1, "dominance": True}, "does not take 'dominance'"),
        ({"method": "smoothing", "sigma": 1, "alpha": 0.9}, "less than 0.5"),
    ],
)
def test_bad_questions(question, message):
    with pytest.raises(ValidationError, match=message):
        Certificate(eps=1, **question)


def test_it_decides_no_property_and_survives_being_saved():
    with pytest.raises(ValidationError, match="for certificates"):
        Property(method="smoothing", vnnlib="a.vnnlib")
    question = Certificate(method="Smoothing", sigma=1, eps=1)
    assert Certificate(**question.model_dump()) == question and question.eps == (0, 1)
