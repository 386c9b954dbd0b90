"""The report never says more than was measured."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from known_models import FIVE_X, FIVE_Y, subject_for, threshold
from opened import opened
from report_kit import Page, measured, text

from proofmark.components.assessment.requirements import Judgement
from proofmark.components.attacks.attack import Attack
from proofmark.components.comparison.audit import AuditRecord
from proofmark.components.comparison.difference import Difference
from proofmark.components.problems.regression import Regression
from proofmark.components.reporting.bracket import brackets, distance_charts
from proofmark.components.reporting.formal import formal
from proofmark.components.reporting.material import Material, Plan
from proofmark.components.reporting.record import Record
from proofmark.components.reporting.summary import headline
from proofmark.components.reporting.wording import unrounded
from proofmark.components.training.history import Epoch, History
from proofmark.components.training.improvement import Contender, Improvement

BUDGETS = [0.1, 0.25, 0.35]
PGD = {"method": "pgd", "eps": BUDGETS, "steps": 5}


@pytest.fixture
def five():
    """One is wrong when clean. The others are 0.05, 0.2, 0.3 and 0.4 from the boundary."""
    return subject_for(threshold, FIVE_X, FIVE_Y)


@pytest.fixture(scope="module")
def provable():
    layer = torch.nn.Linear(1, 2)
    layer.weight.data, layer.bias.data = torch.tensor([[1.0], [-1.0]]), torch.tensor([-0.5, 0.5])
    return opened(layer, (np.float32(FIVE_X), np.array(FIVE_Y)), model={"input_range": [0, 1]})[1]


def sides(material):
    (bracket,) = brackets(material)
    return [(step.level, *(one and one.value for one in step[1:])) for step in bracket.steps]


@pytest.mark.parametrize(
    ("verdicts", "words"),
    [
        ([], "No requirements were judged, so nothing passes or fails."),
        (["meets"] * 3, "All 3 requirements are met."),
        (["undetermined"], "The requirement is undetermined, which is not a pass."),
        (["meets", "undetermined"], "1 of 2 requirements is undetermined, which is not a pass."),
        (["does not meet"] * 2 + ["undetermined"], "2 of 3 requirements are not met, and 1 is undetermined."),
    ],
)
def test_the_headline(verdicts, words):
    judged = [Judgement(requirement="r", verdict=verdict, reason="") for verdict in verdicts]
    assert headline(SimpleNamespace(requirements=judged, passed=set(verdicts) <= {"meets"})) == words


def test_an_attacked_figure_is_an_upper_bound_and_empty_sections_are_left_out(five, tmp_path):
    page = Page(measured(tmp_path, five, attacks=[PGD]))
    assert page.sections == ["attacks", "failures", "groups", "record"]
    assert "Attacked accuracy at most 20.0% within L∞ 0.35" in page.texts("tile")[1]
    assert "Nothing was proven" in page.texts("attacks")[0] and "Proven" not in page.texts("bracket")[0]
    assert not re.search(r"\brobust\b", text(page.root.find("body")))
    items = page.all("record")[-1].findall("li")
    assert len(items) == 12 and all(text(item.find("div")) for item in items)
    assert "with gradients" in text(items[9]) and "Attacks in L2 and L1" in text(items[11])


def test_requirements_of_another_flow_are_shown_as_not_judged(five, tmp_path):
    bounds = [{"at_least": 0.1}, {"method": "crown", "at_least": 0.9}]
    content = {"certificates": [{"method": "crown", "eps": 0.1}], "requirements": bounds}
    page = Page(measured(tmp_path, five, kinds=("attack",), **content))
    assert "1 more, which this run did not judge" in page.texts("banner")[0]
    assert page.texts("verdict") == ["meets", "not judged"]


def test_the_bracket_closes_on_a_linear_model(provable, tmp_path):
    question = {"method": "crown", "eps": BUDGETS, "radius": True, "dominance": True, "relevance": True}
    material = measured(tmp_path, provable, attacks=[PGD], certificates=[question])
    assert sides(material) == [(0.1, 0.6, 0.6), (0.25, 0.4, 0.4), (0.35, 0.2, 0.2)]
    found = formal(material)
    assert [tally[1:] for tally in found.tallies] == [(3, 2, 0), (2, 3, 0), (1, 4, 0)]
    unbroken, proven = (np.array(line.points) for line in found.radii[0].lines)
    exact = (np.array([0, 0.05, 0.2, 0.3, 0.4]) > proven[:, :1]).mean(1)
    assert (proven[:, 1] <= exact + 1e-9).all() and (exact <= unbroken[:, 1] + 1e-9).all()
    assert np.abs(proven[:, 1] - exact).mean() < 0.01
    assert "Proven accuracy at least 20.0%" in Page(material).texts("tile")[2]


def test_a_weak_search_never_raises_the_attacked_line(provable, tmp_path):
    attacks = [PGD | {"eps": 0.25}, {"method": "deepfool"}]
    material = measured(
        tmp_path, provable, attacks=attacks, certificates=[{"method": "crown", "eps": [0.1, 0.27]}]
    )
    for proof in material.proofs:
        proof.verdicts, proof.value = {"proven": 0, "broken": 1, "open": 4}, 0
    assert sides(material) == [(0.1, 0, 0.6), (0.25, None, 0.4), (0.27, 0, 0.4)]
    assert sides(replace(material, conditions=())) == [(0.1, 0, 0.8), (0.25, None, 0.4), (0.27, 0, 0.4)]


def test_a_probabilistic_certificate_stays_apart_from_proofs(five, tmp_path):
    question = {"method": "smoothing", "norm": "l2", "sigma": 0.25, "eps": 0.1, "draws": 500}
    material = measured(tmp_path, five, attacks=[PGD | {"norm": "l2"}], certificates=[question])
    page = Page(material)
    assert material.probabilistic and [proven for _, proven, _ in sides(material)] == [None] * 3
    assert "formal" not in page.sections and "These are not proofs" in page.texts("attacks")[0]
    assert not any("Proven" in tile for tile in page.texts("tile"))
    assert "Proofs around the test samples" in page.texts("record")[0]


def test_the_curve_of_minimum_norm_distances(five, tmp_path):
    (chart,) = distance_charts(measured(tmp_path, five, attacks=[{"method": "deepfool"}]))
    curve = np.array(chart.lines[0].points)
    assert np.interp([0, 0.1, 0.25, 0.35], *curve.T) == pytest.approx([0.8, 0.6, 0.4, 0.2])
    assert curve[-1, 1] == 0 and "broke 4 of 4" in chart.note


def test_a_targeted_attack_is_reported_but_is_no_worst_case(five, tmp_path):
    page = Page(measured(tmp_path, five, attacks=[PGD | {"target": 0}]))
    assert "Targeted PGD within L∞ 0.35 reaches its class on" in page.texts("answers")[0]
    assert not page.all("bracket") and "PGD, targeted" in page.texts("attacks")[0]


def test_for_an_error_the_bounds_change_sides(tmp_path):
    subject = subject_for(lambda x: 2 * x, [[0.5], [0.4]], problem=Regression())
    page = Page(measured(tmp_path, subject, attacks=[PGD | {"eps": 0.1}]))
    assert "Attacked MAE at least 0.2 " in page.texts("tile")[1] and "≥ 0.2" in page.texts("bracket")[0]


def test_an_infinite_error_ranks_first_and_its_chart_says_so(tmp_path):
    subject = subject_for(lambda x: x.where(x < 0.9, torch.nan), [[0.1], [0.8]] * 20, problem=Regression())
    faults = [
        {"method": "noise", "levels": level, "name": name} for name, level in (("mild", 0.01), ("wild", 2))
    ]
    page = Page(measured(tmp_path, subject, perturbations=faults))
    assert (
        "wild 2 gives the worst MAE: inf" in page.texts("answers")[0]
        and "not drawn: 1 value" in page.texts("alert")[0]
    )
    assert not re.search(r'="[^"]*\b(nan|inf)\b', page.source)


def test_a_change_within_noise_is_marked(five, tmp_path):
    page = Page(measured(tmp_path, five, perturbations=[{"method": "noise", "levels": 0.001}]))
    assert (
        "On 5 samples, that cannot be told apart" in page.texts("answers")[0]
        and "failures" not in page.sections
    )


def change(one, first, better):
    place = one.model_dump(include={"kind", "method", "norm", "level", "metric", "n"})
    numbers = {
        "first": first,
        "second": one.value,
        "change": one.value - first,
        "ci": (-1, 1),
        "p_value": 0.5,
    }
    return Difference(**place, **numbers, paired=True, better=better)


def test_before_and_after_with_the_price_paid(five, tmp_path):
    material = measured(tmp_path, five, attacks=[PGD])
    result = material.result
    figures = [*result.baseline, *result.measurements]
    plain = [one.model_copy(update={"value": float(one.kind == "clean")}) for one in figures]
    epoch = Epoch(
        epoch=1, eps=0.1, perturbation=0.1, loss=1, validation_loss=2, validation_accuracy=0.5, seconds=1
    )
    result.training = History(method="pgd", epochs=[epoch], kept_epoch=1)
    changes = [change(figures[0], 1, "first"), change(figures[-1], 0, None)]
    after = Contender(name="pgd", figures=figures, folder=".", training=result.training, changes=changes)
    result.improvement = Improvement(
        before=Contender(name="mine", figures=plain, folder="a"), after=[after], chosen="pgd"
    )
    page = Page(material)
    banner = page.texts("banner")[0]
    assert "0.0% to 20.0%, which may be noise" in banner and "from 100.0% to 80.0%." in banner
    assert [text(cell) for cell in page.all("worse", page.all("versus")[0])] == ["80.0% −20.0 points"]
    assert "The trade-off" in page.texts("training")[0] and "epoch 1 was kept" in page.texts("training")[0]


def test_a_regression_is_on_the_first_screen(five, tmp_path):
    material = measured(tmp_path, five, attacks=[])
    worse = change(material.clean, 1, "first")
    material.result.audit = AuditRecord(
        baseline="b", changed=["model"], differences=[worse], regressions=[worse]
    )
    page = Page(material)
    assert "Worse than at the baseline" in page.texts("banner")[0] and page.texts("verdict") == ["regression"]


def test_unlabelled_data_is_not_called_correct(tmp_path):
    subject = subject_for(threshold, FIVE_X, labels="predicted")
    assert "not correctness" in Page(measured(tmp_path, subject, attacks=[PGD])).texts("banner")[0]


@pytest.mark.parametrize(("method", "known"), [("strong", "with gradients"), ("square", "the scores only")])
def test_the_attackers_knowledge_is_what_it_uses(five, method, known):
    record = Record(Material(None, Plan(0), five))
    assert known in record.attacker(Attack.named(method).model_validate({"eps": 0.1}))["knowledge"]


def test_what_was_not_tested_is_not_hidden_by_its_like(five, tmp_path):
    def untested(subject, *attacks):
        (folder := tmp_path / subject.problem.kind).mkdir()
        return " ".join(Record(measured(folder, subject, attacks=attacks)).untested())

    assert "No worst case was searched" in untested(five, PGD | {"target": 0})
    x = np.random.default_rng(0).random((6, 1, 4, 4), np.float32)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 2))
    regressor = opened(network, (x, x[:, 0, 0, :2]))[1]
    found = untested(regressor, {"method": "patch", "eps": 0.1, "steps": 1, "tries": 1})
    assert "Attacks in L∞, L2 and L1" in found and "Subgroups." in found


def test_a_figure_just_short_of_its_bound_does_not_read_as_the_bound():
    assert [*map(unrounded, (0.99996, 0.5, 0.61549, 12345.6))] == ["0.99996", "0.5", "0.6155", "12,346"]
