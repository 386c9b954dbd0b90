"""Verdicts, and what would settle them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proofmark.components.assessment.intervals import wilson
from proofmark.components.assessment.metric import Metric
from proofmark.components.assessment.metrics import measure, view_of
from proofmark.components.assessment.requirements import Requirement
from proofmark.components.condition import Condition


def condition(kind, **columns):
    made = Condition(kind, "clean" if kind == "clean" else "fog", level=None if kind == "clean" else 0.5)
    made.add_rows(np.arange(len(next(iter(columns.values())))), columns)
    return made


def accuracies(clean, perturbed, n):
    before, after = (
        condition(k, correct=np.arange(n) < c) for k, c in (("clean", clean), ("perturbation", perturbed))
    )
    return measure(before, ["accuracy"]) + measure(after, ["accuracy"], clean=view_of(before))


@pytest.mark.parametrize(
    ("bound", "verdict"),
    [
        ({"at_least": 0.78}, "meets"),
        ({"at_least": 0.8}, "undetermined"),
        ({"at_least": 0.82}, "does not meet"),
        ({"max_drop_points": 10.8}, "meets"),
        ({"max_drop_percent": 10.8}, "undetermined"),
        ({"max_drop_percent": 10}, "does not meet"),
        ({"max_drop_percent": 12.5}, "meets"),
        ({"at_least": 0.5, "max_drop_points": 5}, "does not meet"),
        ({"at_least": 0.5, "level": 0.7}, "undetermined"),
        ({"at_least": 0.5, "by": "sex"}, "undetermined"),
    ],
)
@pytest.mark.parametrize("method", ["fog", "perturbations"])
def test_a_fall_from_ninety_to_eighty_percent(method, bound, verdict):
    assert Requirement(method=method, **bound).judge(accuracies(9000, 8000, 10_000)).verdict == verdict


def test_no_drop_on_a_few_samples_is_not_a_pass():
    judged = Requirement(method="fog", max_drop_points=1).judge(accuracies(20, 20, 20))
    assert judged.verdict == "undetermined" and judged.samples_needed > 300


@given(right=st.integers(5, 45), offset=st.floats(0.002, 0.05), side=st.sampled_from([-1, 1]))
def test_the_stated_number_of_samples_just_settles_it(right, offset, side):
    bound = right / 50 + side * offset
    judged = Requirement(at_least=bound).judge(accuracies(right, right, 50))
    enough, too_few = (wilson(right / 50, judged.samples_needed - less) for less in (0, 1))
    assert not enough[0] < bound < enough[1] and too_few[0] <= bound <= too_few[1]
    assert f"{judged.samples_needed:,} samples would settle it" in judged.reason


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.05, "meets"), (1.2, "does not meet"), (np.inf, "does not meet")]
)
def test_an_error_is_bounded_by_its_rise(factor, verdict):
    errors = np.linspace(1, 2, 200)
    clean = view_of(condition("clean", absolute_error=errors))
    measured = measure(condition("perturbation", absolute_error=errors * factor), ["mae"], clean=clean)
    assert Requirement(metric="mae", method="fog", max_drop_percent=10).judge(measured).verdict == verdict


def test_an_undefined_figure_meets_nothing():
    measured = measure(
        condition("clean", label=np.zeros(9, int), score_0=np.ones(9), score_1=np.ones(9)), ["auroc"]
    )
    judged = Requirement(metric="auroc", at_least=0).judge(measured)
    assert judged.verdict == "undetermined" and "undefined" in judged.reason


def test_a_requirement_allows_for_certificates_that_are_wrong_by_chance():
    """With alpha 0.2, 80% are certified on average where 75% hold."""
    clean, found = accuracies(9000, 8000, 10_000)
    figures = [clean, found.model_copy(update={"alpha": 0.2})]
    bounds = ({"at_least": 0.73}, {"at_least": 0.76}, {"max_drop_points": 17}, {"max_drop_points": 14})
    verdicts = [Requirement(method="fog", **bound).judge(figures).verdict for bound in bounds]
    assert verdicts == ["meets", "undetermined"] * 2


@pytest.mark.parametrize(
    ("metric", "columns"),
    [
        ("count_error", {"count_error": 0}),
        ("false_boxes", {"false_boxes": 0}),
        ("rank_change", {"rank_change": 0}),
        ("nll", {"nll": 0.0}),
        ("brier", {"brier": 0.0}),
        ("ece", {"confidence": 1.0, "correct": True}),
        ("mae", {"absolute_error": 0.0, "target": [1.0, 3]}),
        ("mae", {"absolute_error": 1e-7, "target": [1.0, 3]}),
        ("mae", {"absolute_error": 0.09, "target": [1.0, 3]}),
        ("rmse", {"squared_error": 0.0, "target": [1.0, 3]}),
    ],
)
def test_samples_that_all_agree_meet_a_bound_only_if_they_are_many(metric, columns):
    def verdict(n):
        clean = condition("clean", **{name: np.resize(value, n) for name, value in columns.items()})
        return Requirement(metric=metric, at_most=0.1).judge(measure(clean, [metric])).verdict

    assert (verdict(4), verdict(1000)) == ("undetermined", "meets")


def test_no_count_error_on_four_samples_is_bounded_as_a_proportion_is():
    (found,) = measure(condition("clean", count_error=np.zeros(4)), ["count_error"])
    assert found.ci == pytest.approx(wilson(0, 4))


def test_an_error_of_unknown_size_has_no_upper_end():
    assert measure(condition("clean", absolute_error=np.zeros(99)), ["mae"])[0].ci == (0, np.inf)


def test_no_rise_of_an_error_on_a_few_samples_is_not_a_pass():
    before, after = (condition(kind, absolute_error=np.arange(4.0)) for kind in ("clean", "perturbation"))
    measured = measure(after, ["mae"], clean=view_of(before))
    assert (
        Requirement(metric="mae", method="fog", max_drop_percent=10).judge(measured).verdict == "undetermined"
    )


@pytest.mark.parametrize(
    ("distances", "expected"),
    [([np.inf] * 5, (0, np.inf)), (range(1, 7), (1, 6)), (range(1, 101), (40, 61))],
)
def test_a_median_lies_between_order_statistics(distances, expected):
    assert measure(condition("clean", distance=np.array(distances)), ["median_distance"])[0].ci == expected


def test_a_share_rests_only_on_the_samples_that_it_counts():
    few, label = np.arange(1000) < 6, np.arange(1000) % 2
    answered = condition("clean", label=label, prediction=label * few, correct=(label == 0) | few)
    assert measure(answered, [Metric.named("precision")(positive=1)])[0].ci[0] <= wilson(1, 3)[0] + 1e-9
    found = condition("clean", objects=few.astype(int), lost_objects=np.zeros(1000))
    assert measure(found, ["lost_objects"])[0].ci == pytest.approx(wilson(0, 6))


def test_what_tested_nothing_meets_nothing():
    clean, tested = (condition(kind, correct=np.ones(1000, bool)) for kind in ("clean", "perturbation"))
    idle = measure(replace(tested, level=0.01, idle=True), ["accuracy"])
    for_all, for_one = (Requirement(method="fog", at_least=0.9, level=level) for level in (None, 0.01))
    figures = idle + measure(tested, ["accuracy"])
    assert [one.judge(figures).verdict for one in (for_all, for_one)] == ["meets", "undetermined"]
    unlabelled = Requirement(at_least=0.9).judge(measure(replace(clean, idle=True), ["accuracy"]))
    assert unlabelled.verdict == "undetermined" and "no labels" in unlabelled.reason
