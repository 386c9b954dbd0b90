import json
from dataclasses import replace

import numpy as np
import pytest
from evidence_kit import FORMAT_1, interval_property, linear_model, make_run, replace_in, threshold_spec
from hypothesis import given
from hypothesis import strategies as st
from known_models import attack, subject_for, threshold
from scipy import stats
from typer.testing import CliRunner

from proofmark.cli import app
from proofmark.components.assessment.clean import run_clean
from proofmark.components.comparison.baseline import against, judge
from proofmark.components.comparison.difference import Difference
from proofmark.components.comparison.paired import corrected, differences, mcnemar
from proofmark.components.comparison.runs import compare_folders, compare_runs
from proofmark.components.data.dataset import Structure
from proofmark.components.errors import InputError
from proofmark.components.problems.regression import Regression
from proofmark.components.reporting.evidence import save_evidence
from proofmark.components.reporting.stored import StoredRun
from proofmark.conf.spec_file import load_spec
from proofmark.flows.compare import compare

X = np.linspace(0.005, 0.995, 100)[:, None]
SWEEPS = {
    "attacks": [{"method": "pgd", "eps": [0.05, 0.1], "steps": 3}],
    "perturbations": [{"method": "gaussian_noise", "levels": [0.1], "repeats": 2}],
}


def run_of(folder, cut=0.5, **changes):
    spec = (
        threshold_spec(folder / "inputs", cut, X, (X[:, 0] < 0.5).astype(int))
        | SWEEPS
        | {"name": folder.name}
    )
    for key, value in changes.items():
        spec[key] = spec[key] | value if key in ("model", "data") else value
    make_run(spec, folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    return [run_of(root / name, cut) for name, cut in (("<b>good", 0.5), ("twin", 0.51), ("poor", 0.8))]


def clean_difference(tmp_path, first, second):
    tables = []
    for name, subject in (("first", first), ("second", second)):
        (tmp_path / name).mkdir(parents=True)
        tables += [tmp_path / name, save_evidence([run_clean(subject)], subject, tmp_path / name)]
    return differences(*tables)[0]


@given(st.integers(0, 60), st.integers(1, 60))
def test_mcnemar_is_the_exact_binomial_test(first, second):
    assert mcnemar(first, second) == pytest.approx(stats.binomtest(first, first + second).pvalue)


def test_holms_correction():
    about = {"kind": "clean", "method": "clean", "norm": None, "level": None, "metric": "accuracy"}
    about |= {"first": 0, "second": 1, "change": 1}
    found = corrected(
        [
            Difference(**about, ci=(0, 1), p_value=p, n=9, paired=True, better="second")
            for p in (0.01, 0.04, 0.03, 0.005)
        ]
    )
    assert [one.p_adjusted for one in found] == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert [one.better for one in found] == ["second", None, None, "second"]


def test_errors_agree_with_the_paired_t_test_and_lower_is_better(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.random((400, 2)), rng.random((400, 1))
    first, second = (
        subject_for(model, x, y, problem=Regression())
        for model in (lambda x: x[:, :1], lambda x: 0.9 * x[:, :1] + 0.05 * x[:, 1:])
    )
    found = clean_difference(tmp_path, first, second)
    expected = stats.ttest_rel(abs(0.9 * x[:, 0] + 0.05 * x[:, 1] - y[:, 0]), abs(x[:, 0] - y[:, 0]))
    assert found.ci == pytest.approx(expected.confidence_interval(), abs=5e-4)
    assert (found.metric, found.test, found.better) == ("mae", "paired bootstrap", "second")
    assert (
        clean_difference(
            tmp_path / "nan", first, subject_for(lambda x: x[:, :1] * np.nan, x, y, problem=Regression())
        ).better
        == "first"
    )


def test_samples_of_one_group_are_one_piece_of_evidence(tmp_path):
    y = (X[:, 0] < 0.5).astype(int)
    first, second = subject_for(threshold, X, y), subject_for(lambda x: threshold(x - 0.1), X, y)
    alone = clean_difference(tmp_path / "alone", first, second)
    assert (alone.test, alone.p_value, alone.better) == ("mcnemar", 2 * 0.5**10, "first")
    groups = Structure(group=np.arange(100) // 10)
    grouped = [replace(one, data=replace(one.data, structure=groups)) for one in (first, second)]
    together = clean_difference(tmp_path / "together", *grouped)
    assert together.test == "paired bootstrap" and together.better is None


def test_runs_are_ranked_and_noise_is_a_tie(runs, tmp_path):
    ranking = compare(runs[::-1], tmp_path / "out")
    assert [(one.name, one.rank) for one in ranking.standings] == [("twin", 1), ("<b>good", 1), ("poor", 3)]
    assert [one.method for one in ranking.headline_figures] == ["clean", "worst", "worst", "gaussian_noise"]
    page = (tmp_path / "out/compare.html").read_text()
    assert "<b>good" not in page and "&lt;b&gt;good" in page and page.count("<polyline") == 2 * 3
    [clean, *_] = json.loads((tmp_path / "out/compare.json").read_text())["pairs"][1]["differences"]
    assert (clean["first"], clean["second"], clean["better"]) == (0.7, 1, "second")


@pytest.mark.parametrize(
    ("changes", "reason", "left"),
    [
        (
            {"attacks": [{"method": "pgd", "eps": [0.05, 0.1], "steps": 1}]},
            "steps is 3 against 1",
            {"clean", "gaussian_noise"},
        ),
        (
            {"attacks": [*SWEEPS["attacks"], {"method": "fgsm", "eps": [0.05, 0.1]}]},
            "over other attacks",
            {"clean", "pgd", "gaussian_noise"},
        ),
        ({"model": {"input_range": [0, 2]}}, "units of budgets", {"clean"}),
        ({"constraints": {"budget": {0: 0.5}}}, "constraints differ", {"clean"}),
        ({"data": {"limit": 50}}, "samples differ (100 and 50", set()),
    ],
)
def test_figures_on_another_footing_are_refused(runs, tmp_path, changes, reason, left):
    comparison = compare_folders([runs[0], run_of(tmp_path, **changes)])
    assert {one.method for one in comparison.differences} == left
    assert any(reason in one.reason for one in comparison.refusals)


def test_an_audit_on_half_the_samples_is_not_a_pass(runs, tmp_path):
    record = against(StoredRun.open(runs[0]), StoredRun.open(run_of(tmp_path, data={"limit": 50})), 0.05)
    assert any(one.verdict == "undetermined" and "has 50 samples" in one.reason for one in judge(record))


def test_another_tolerance_refuses_only_the_accuracy(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.float32(X), y=np.float32(X[:, 0] ** 2))
    spec = {
        "model": {"path": linear_model(tmp_path / "model.onnx", [[1]], [0])},
        "data": {"path": str(tmp_path / "data.npz")},
    }
    folders = [make_run(spec | {"tolerance": each}, tmp_path / str(each)).folder for each in (0.1, 0.2)]
    ranking = compare(folders)
    assert [one.metric for one in ranking.comparison.differences] == ["mae", "rmse"]
    assert "tolerance differs: 0.1 against 0.2" in ranking.refusals[0].reason
    assert "not ranked" in ranking.verdict and ranking.standings[0].rank is None


def test_a_model_that_hides_its_gradients_is_not_ranked_above_one_that_shows_them(runs):
    [blind] = attack(subject_for(threshold, X[:2], gradients=False), "strong", eps=0.01)
    first, second = (StoredRun.open(runs[0]) for _ in range(2))
    second.result.warnings += [f"pgd: {note}" for note in blind.notes]
    [refusal] = compare_runs([first, second]).refusals
    assert "attacker's access differs" in refusal.reason and len(refusal.figures) == 4


def test_a_run_that_is_still_open_and_one_without_labels(runs, tmp_path):
    stored = StoredRun.open(runs[0])
    whole = replace(stored, spec=load_spec(stored.spec).model_dump(mode="json", exclude_none=True))
    assert not compare_runs([stored, whole]).refusals
    spec = threshold_spec(tmp_path)
    np.savez(spec["data"]["path"], x=np.float32(X))
    unlabelled = StoredRun.open(make_run(spec, tmp_path / "run").folder)
    assert "labels differ" in compare_runs([stored, unlabelled], other_data=True).refusals[0].reason


def test_other_data_is_refused_or_compared_unpaired(runs, tmp_path):
    spec = threshold_spec(tmp_path, 0.8, X[::2], (X[::2, 0] < 0.5).astype(int)) | SWEEPS
    other = make_run(spec, tmp_path / "run").folder
    with pytest.raises(InputError, match=r"not comparable\. The data differs"):
        compare([runs[0], other])
    clean = compare_folders([runs[0], other], other_data=True).differences[0]
    assert (clean.paired, clean.better) == (False, "first") and clean.ci[0] < -0.3 < clean.ci[1] < 0


def test_runs_of_properties_alone_are_set_side_by_side(tmp_path):
    properties = [interval_property(tmp_path / "p.vnnlib", 0.6)]
    folders = [
        make_run(
            {"model": threshold_spec(tmp_path / str(cut), cut)["model"], "properties": properties},
            tmp_path / f"run{cut}",
        ).folder
        for cut in (0.5, 0.7)
    ]
    assert list(compare(folders, tmp_path / "out").properties.values()) == [["proven", "falsified"]]


def test_the_command_on_the_first_folders_of_format_1(runs, tmp_path):
    folders = [str(FORMAT_1 / name) for name in ("evaluate", "improve", "verify")]
    done = CliRunner().invoke(app, ["compare", *folders[:2], "--out", str(tmp_path / "two")])
    assert done.exit_code == 0 and "No difference on the 4 headline figures" in done.output
    done = CliRunner().invoke(app, ["compare", *folders, "--out", str(tmp_path / "three")])
    assert done.exit_code == 0 and "Not measured in" in done.output
    assert [one.method for one in compare(runs, only=["gaussian_noise"]).headline_figures] == [
        "gaussian_noise"
    ]
    with pytest.raises(InputError, match="Did you mean 'worst'"):
        compare(runs, only=["worse"])


def test_an_edited_folder_is_not_ranked(tmp_path):
    for name in "ab":
        make_run(threshold_spec(tmp_path / "inputs"), tmp_path / name)
    replace_in(tmp_path / "b/result.json", '"value": 0.8', '"value": 0.9')
    with pytest.raises(InputError, match="json has changed"):
        compare([tmp_path / "a", tmp_path / "b"])
