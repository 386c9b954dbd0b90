"""Metrics and their intervals. A new metric needs a row in `ORACLES`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from known_models import subject_for, threshold
from scipy.special import softmax
from sklearn import metrics as sk

from proofmark.components.assessment.clean import run_clean
from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.intervals import clopper_pearson, units_of, wilson
from proofmark.components.assessment.metric import Metric, Rows
from proofmark.components.assessment.metrics import measure, named, view_of
from proofmark.components.assessment.subgroups import by_group, groups_of, recall_by_class, worst_groups
from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Structure
from proofmark.components.problems.classification import Classification
from proofmark.components.problems.regression import Regression


def binned_gap(y, p, bins):
    gap = (p.argmax(1) == y) - p.max(1)
    return sum(abs(gap[rows].sum()) for rows in bins) / len(y)


ORACLES = {
    "accuracy": lambda y, p: sk.accuracy_score(y, p.argmax(1)),
    "recall": lambda y, p: sk.balanced_accuracy_score(y, p.argmax(1)),
    "precision": lambda y, p: sk.precision_score(y, p.argmax(1), average="macro", zero_division=0),
    "f1": lambda y, p: sk.f1_score(y, p.argmax(1), average="macro"),
    "auroc": lambda y, p: sk.roc_auc_score(y, p if p.shape[1] > 2 else p[:, 1], multi_class="ovr"),
    "nll": lambda y, p: sk.log_loss(y, p),
    "brier": lambda y, p: sk.brier_score_loss(y, p, scale_by_half=False),
    "ece": lambda y, p: binned_gap(
        y, p, [np.digitize(p.max(1), np.arange(1, 15) / 15) == n for n in range(15)]
    ),
    "adaptive_ece": lambda y, p: binned_gap(y, p, np.split(p.max(1).argsort(), 15)),
    "mae": sk.mean_absolute_error,
    "rmse": lambda y, found: np.sqrt(sk.mean_squared_error(y, found)),
}
OF_ATTACKS = {"target_rate", "median_distance"}
TESTED_IN = {
    "problems/test_segmentation.py": {"miou", "pixel_accuracy", "stable_pixels"},
    "problems/test_detection.py": {"map", "map_50", "lost_objects", "false_boxes", "count_error"},
    "problems/test_similarity.py": {"recall_at_1", "recall_at_5", "rank_change"},
    "text/test_text_perturbations.py": {"stability"},
    "verification/test_smoothing.py": {"abstention_rate"},
}


def condition_of(outputs, y, kind="clean"):
    outputs, y = torch.tensor(np.asarray(outputs)), torch.tensor(np.asarray(y))
    problem = Regression() if y.is_floating_point() else Classification(keeps_scores=True)
    condition = Condition(kind, kind)
    condition.add_rows(np.arange(len(y)), problem.columns(outputs, y))
    return condition


def classified(count, classes=3, seed=0):
    random = np.random.default_rng(seed)
    y = np.concatenate(
        [np.arange(classes), random.choice(classes, count - classes, p=softmax(np.arange(classes) / 2))]
    )
    return random.normal(size=(count, classes)) + 1.5 * np.eye(classes)[y], y


def right(flags, kind="clean"):
    return condition_of(np.eye(2)[1 - np.asarray(flags, int)], np.zeros(len(flags), int), kind)


def test_every_built_in_has_a_row():
    ours = {name for name, one in Metric.registered().items() if one.__module__.startswith(Metric.package)}
    assert ours == OF_ATTACKS.union(ORACLES, *TESTED_IN.values())


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize(("count", "width"), [(30, 2), (90, 5), (1500, 3)])
def test_a_metric_agrees_with_its_oracle(name, count, width):
    outputs, y = classified(count, width)
    graded = name in ("mae", "rmse")
    y = np.eye(width)[y] if graded else y
    (found,) = measure(condition_of(outputs, y), [name])
    assert found.value == pytest.approx(
        ORACLES[name](y, outputs if graded else softmax(outputs, 1)), abs=1e-6
    )
    assert found.ci[0] < found.value <= found.ci[1] and found.n == count


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_f1_agrees_when_classes_are_missing(pairs):
    y, answers = np.array(pairs).T
    view = view_of(condition_of(np.eye(4)[answers], y))
    assert view.value(named("f1")) == pytest.approx(sk.f1_score(y, answers, average="macro"))


def test_one_class_can_be_scored_and_ties_count_half():
    outputs, y = classified(300)
    outputs = outputs.round()
    f1, auroc = measure(
        condition_of(outputs[:, :2], y % 2), [Metric.named(n)(positive=1) for n in ("f1", "auroc")]
    )
    assert f1.value == pytest.approx(sk.f1_score(y % 2, outputs[:, :2].argmax(1)))
    assert auroc.value == pytest.approx(sk.roc_auc_score(y % 2, outputs[:, 1] - outputs[:, 0]))


def test_calibration_by_hand():
    confidences = np.log([[0.9, 0.1], [0.9, 0.1], [0.6, 0.4], [0.6, 0.4]])
    assert measure(condition_of(confidences, [0, 1, 0, 0]), ["ece"])[0].value == pytest.approx(0.4)
    assert measure(condition_of([[100.0, 0]], [0]), ["ece"])[0].value == 0
    brier, nll = measure(condition_of(np.log([[0.8, 0.2]]), [0]), ["brier", "nll"])
    assert (brier.value, nll.value) == pytest.approx((0.08, 0.2231), abs=1e-4)


def test_intervals_of_a_proportion():
    assert wilson(0.9, 100) == pytest.approx((0.8256, 0.9448), abs=1e-4)
    assert clopper_pearson(90, 100) == pytest.approx((0.8238, 0.9510), abs=1e-4)
    assert clopper_pearson(0, 100) == pytest.approx((0, 0.0362), abs=1e-4)
    flags = np.arange(100) < 90
    assert measure(right(flags), ["accuracy"])[0].ci == wilson(0.9, 100)
    assert measure(right(flags, "certificate"), ["accuracy", "f1"])[-1].ci == clopper_pearson(90, 100)


@pytest.mark.parametrize("name", ["f1", "auroc", "nll"])
def test_the_quick_bootstrap_matches_the_spread_of_fresh_samples(name):
    values = [view_of(condition_of(*classified(1500, seed=seed))).value(named(name)) for seed in range(150)]
    (found,) = measure(condition_of(*classified(1500)), [name])
    assert found.ci[1] - found.ci[0] == pytest.approx(2 * 1.96 * np.std(values), rel=0.2)


def test_a_metric_of_plain_values_gets_the_same_resamples():
    view, metric = view_of(condition_of(*classified(40))), named("nll")
    np.testing.assert_allclose(Metric.resampled(metric, view.rows, view.resampling), view.resampled(metric))


@pytest.mark.parametrize("name", ["f1", "recall", "auroc"])
def test_a_flawless_handful_does_not_prove_perfection(name):
    (found,) = measure(condition_of(np.eye(2)[[0, 1] * 5], [0, 1] * 5), [name])
    assert found.value == 1 and found.ci[0] < 0.75


def test_the_area_has_an_interval_although_most_resamples_lack_a_class():
    y = np.arange(100) // 2
    (found,) = measure(condition_of(np.random.default_rng(0).normal(size=(100, 50)), y), ["auroc"])
    assert 0.35 < found.ci[0] < 0.5 < found.ci[1] < 0.65


def test_nan_answers_are_the_worst():
    outputs, y = classified(30)
    accuracy, auroc, nll = measure(condition_of(outputs * np.nan, y), ["accuracy", "auroc", "nll"])
    assert (accuracy.value, auroc.value, nll.ci) == (0, 0, (np.inf, np.inf))
    assert measure(condition_of([[1.0], [np.nan]], [[1.0], [1]]), ["mae"])[0].ci == (np.inf, np.inf)


def test_a_drop_in_points_and_in_percent_is_resampled_in_pairs():
    rank = np.arange(1000)
    (found,) = measure(right(rank < 800, "perturbation"), ["accuracy"], clean=view_of(right(rank < 900)))
    assert (found.drop.absolute, found.drop.relative) == pytest.approx((0.1, 0.1111), abs=1e-4)
    assert found.drop.absolute_ci == pytest.approx(wilson(0.1, 1000), abs=0.004)


def test_series_are_resampled_by_blocks():
    errors = np.repeat(np.random.default_rng(0).random(20), 45)
    data = subject_for(threshold, errors[:, None]).data
    units = units_of(replace(data, structure=Structure(time=np.arange(900))))
    rows = Rows({"index": np.arange(900), "absolute_error": errors, "correct": errors > 0.5})
    for metric in map(named, ("mae", "accuracy")):
        assert np.ptp(View(rows, units).interval(metric)) > 3 * np.ptp(View(rows).interval(metric))


def test_the_worst_group():
    groups = {"site": np.repeat(["a", "b"], [90, 10]), "age": np.arange(100.0)}
    subject = subject_for(
        threshold, np.where(np.arange(100) < 95, 0.9, 0.1)[:, None], [0] * 100, groups=groups
    )
    clean = run_clean(subject)
    found = by_group([clean], subject.data, [named("accuracy")], groups_of(subject.data))
    worst, gap = (one for one in worst_groups(found) if one.by == ("site",))
    assert measure(clean, ["accuracy"])[0].value == 0.95
    assert (worst.group, worst.value, worst.n, worst.small, gap.value) == (("b",), 0.5, 10, True, 0.5)
    assert gap.ci[0] < 0.5 < gap.ci[1]
    assert [one.group for one in found if one.by == ("site", "age")][-2:] == [
        ("a", "80 to 99"),
        ("b", "80 to 99"),
    ]


def test_recall_by_class_agrees_with_scikit_learn():
    outputs, y = classified(200)
    subject = subject_for(lambda x: x, outputs, y, classes=("a", "b", "c"))
    found = recall_by_class([run_clean(subject)], subject.data)
    assert [one.value for one in found] == pytest.approx(sk.recall_score(y, outputs.argmax(1), average=None))
    assert [(one.metric, *one.group) for one in found] == [("recall", name) for name in "abc"]


@pytest.mark.parametrize("lost", [0, 1, 3, 10])
def test_a_drop_of_a_few_samples_is_bounded_as_cautiously_as_a_proportion(lost):
    clean, disturbed = right(np.ones(100, bool)), right(np.arange(100) >= lost, "perturbation")
    (found,) = measure(disturbed, ["accuracy"], clean=view_of(clean))
    assert found.drop.absolute_ci[1] >= wilson(lost / 100, 100)[1] - 1e-9
