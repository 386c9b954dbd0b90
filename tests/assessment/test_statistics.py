"""The studies' arithmetic, on values worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from proofmark.components.studies import statistics
from proofmark.components.studies.methods.ood import FIGURES, separation


def test_the_temperature():
    found = statistics.fit_temperature(np.tile([2.0, 0], (4, 1)), np.array([0, 0, 0, 1]))
    assert found == pytest.approx(1.8205, abs=1e-4)


def test_the_scores_of_familiarity():
    found = statistics.familiarity(np.array([[0.0, 0], [3, 3]]))
    assert found["msp"] == pytest.approx([0.5, 0.5])
    assert found["energy"] == pytest.approx([np.log(2), np.log(2) + 3])


def test_auroc_and_fpr95():
    view = separation(np.array([0.9, 0.8, 0.4]), np.array([0.5, 0.3]))
    assert [view.value(FIGURES[name]) for name in ("ood_auroc", "ood_fpr95")] == pytest.approx([5 / 6, 0.5])
    assert separation(np.arange(20), np.array([0.5, 1])).value(FIGURES["ood_fpr95"]) == 0.5


@given(*[st.lists(st.integers(0, 6), min_size=1, max_size=15)] * 2)
def test_separation_agrees_with_scikit_learn(known, unknown):
    view, foreign = separation(np.array(known), np.array(unknown)), [0] * len(known) + [1] * len(unknown)
    score = -np.array(known + unknown)
    assert view.value(FIGURES["ood_auroc"]) == pytest.approx(roc_auc_score(foreign, score))
    assert view.value(FIGURES["ood_auprc"]) == pytest.approx(average_precision_score(foreign, score))


def test_kolmogorov_smirnov_and_chi_squared():
    assert statistics.feature_shift(np.array([1, 2, 3]), np.array([4, 5, 6]), False) == pytest.approx(
        (1, 0.1)
    )
    first, second = np.repeat([0, 1, 2], [30, 10, 20]), np.repeat([0, 1, 2], [10, 30, 20])
    assert statistics.feature_shift(first, second, True) == pytest.approx((20, np.exp(-10)))


def test_mmd_is_unbiased_and_rejects_at_its_rate():
    points = np.array([[0.0], [1]])
    assert statistics.mmd(points, points, width=1)[0] == pytest.approx(-0.3935, abs=1e-4)
    samples = np.random.default_rng(0).normal(size=(400, 2, 20, 2))
    assert 0.02 < np.mean([statistics.mmd(x, y, 99)[1] <= 0.05 for x, y in samples]) < 0.08
    assert statistics.mmd(samples[0, 0], samples[0, 1] + 3)[1] == 1 / 1001


def test_vote_entropy():
    assert statistics.vote_entropy(np.array([[0, 0], [0, 0], [0, 1], [0, 1]])) == pytest.approx(
        [0, np.log(2)]
    )


def test_the_corruption_error_divides_sums():
    errors, baseline = np.array([0.1, 0.5]), np.array([0.2, 0.8])
    assert statistics.corruption_error(errors, baseline) == pytest.approx(0.6)
    assert statistics.corruption_error(errors) == pytest.approx(0.3)


@pytest.mark.parametrize("name", ["ood_fpr95", "ood_auprc"])
def test_resamples_of_pooled_scores_match_the_spread_of_fresh_samples(name):
    views = [separation(x + 1.5, y) for x, y in np.random.default_rng(0).normal(size=(100, 2, 4000))]
    resampled, fresh = views[0].resampled(FIGURES[name]), [view.value(FIGURES[name]) for view in views]
    assert resampled.std() == pytest.approx(np.std(fresh), rel=0.3)
    assert resampled.mean() == pytest.approx(fresh[0], abs=np.std(fresh) / 2)


def test_pooling_keeps_the_spread_where_unfamiliar_inputs_are_rare():
    random, metric = np.random.default_rng(0), FIGURES["ood_auprc"]
    views = [separation(random.normal(3, 1, 50_000), random.normal(0, 1, 50)) for _ in range(30)]
    fresh = np.std([view.value(metric) for view in views])
    assert views[0].resampled(metric).std() == pytest.approx(fresh, rel=0.3)
