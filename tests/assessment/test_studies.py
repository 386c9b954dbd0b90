"""Each study on a model that can be worked out by hand."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from known_models import FIVE_X, FIVE_Y, random_images, small_convnet, subject_for, threshold

from proofmark.components.assessment.clean import run_clean
from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Structure
from proofmark.components.errors import InputError
from proofmark.components.models.load import open_model
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import bind, mark_first_failures, sweep_perturbation
from proofmark.components.problems.classification import Classification
from proofmark.components.problems.regression import Regression
from proofmark.components.selection import Selector
from proofmark.components.studies.bench import Bench
from proofmark.components.studies.study import Study
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec import Spec

RANDOM = np.random.default_rng(0)
OTHER = {"path": "other"}
SCORED = Classification(keeps_scores=True)


class Lowering(Perturbation):
    def apply(self, x, level, draws, scene):
        return x - level


def lowering(*levels, name="lowering"):
    return Lowering(method=name, levels=levels)


def bench_for(subject, perturbations=(), other=None, folder=None):
    clean, swept = (
        run_clean(subject),
        [c for one in perturbations for c in sweep_perturbation(one, subject, 0)],
    )
    mark_first_failures(clean, swept)
    openers = (lambda _: other.data), (lambda _: other)
    return Bench(subject, Scene(subject.data), 0, [clean, *swept], folder, *openers, perturbations)


def study(bench, method, **settings):
    chosen = Study.named(method)(**settings)
    outcome = chosen.run(bench)
    declared = {
        *chosen.shares,
        *chosen.quantities,
        *(m.method for m in bench.metrics if chosen.reports_metrics),
    }
    assert {one.metric for one in outcome.figures} <= declared
    assert all(one.ci[0] <= one.value <= one.ci[1] for one in outcome.figures)
    return {(one.metric, *one.group): one.value for one in outcome.figures}, outcome


def test_the_identity_is_stable_and_accuracy_stands_beside_it():
    found, outcome = study(bench_for(subject_for(threshold, FIVE_X, FIVE_Y)), "metamorphic")
    assert "No input changes" in outcome.notes[0] and outcome.figures[0].idle
    assert found == {("stability", "all inputs"): 1, ("accuracy", "clean"): 0.8}


def test_a_constant_model_is_stable_but_flagged():
    found, outcome = study(
        bench_for(subject_for(lambda x: threshold(0 * x), FIVE_X, FIVE_Y)), "metamorphic", negate=0
    )
    assert found["stability", "all inputs"] == 1 and found["accuracy", "clean"] == 0.2 and outcome.notes


def test_an_output_transform_says_where_each_output_goes():
    x = np.eye(3)
    bench = bench_for(subject_for(lambda x: x, x), other=subject_for(lambda x: x.roll(1, 1), x))
    for permute, stability in (([1, 2, 0], 1), ([2, 0, 1], 0)):
        assert (
            study(bench, "metamorphic", permute=permute, partner=OTHER)[0]["stability", "all inputs"]
            == stability
        )


def test_regression_is_stable_within_a_tolerance_and_nan_never_is():
    bench = bench_for(subject_for(lambda x: (x - 0.15).sqrt(), FIVE_X, problem=Regression()))
    _, outcome = study(bench, "metamorphic", perturbation=lowering(0.01, 0.1), tolerance=0.1)
    assert [one.value for one in outcome.figures] == [1, 0.6]
    with pytest.raises(InputError, match="needs a tolerance"):
        study(bench, "metamorphic")


def test_acas_xu_mirrors_only_with_the_right_partner(shared_data):
    x = (
        np.random.default_rng(0)
        .uniform([-0.328, *[-0.5] * 4], [0.68, *[0.5] * 4], (4000, 5))
        .astype(np.float32)
    )

    def network(advisory):
        path = shared_data / "vnncomp/acasxu/onnx" / f"ACASXU_run2a_{advisory}_1_batch_2000.onnx"
        spec = Spec.model_validate({"model": {"path": path}, "problem": "classification"})
        source = open_model(spec.model, trust_code=False)
        return subject_of(spec, source, data_of(spec, spec.data, source, (x, np.zeros(4000, int))))[0]

    bench = bench_for(network(2), other=network(3))
    mirror = {"negate": [1, 2], "permute": [0, 2, 1, 4, 3], "decision": "lowest", "besides": 0}
    paired, alone = (study(bench, "metamorphic", **mirror, partner=each)[0] for each in (OTHER, None))
    assert 0.93 <= paired["stability", "all inputs"] <= 1 and 0.79 <= alone["stability", "all inputs"] <= 0.9
    assert paired["stability", "besides 0"] < paired["stability", "all inputs"]


def test_a_pair_can_be_worse_than_its_parts():
    parts = [lowering(0.15, name="a"), lowering(0.15, name="b"), lowering(0.01, name="c")]
    found, outcome = study(
        bench_for(subject_for(threshold, [[0.7]] * 60 + [[1]] * 40), parts), "combinations"
    )
    first, *rest = outcome.tables["Combinations, by impact"]
    assert (first["combination"], first["samples that fail only together"]) == ("a 0.15 + b 0.15", 60)
    assert [row["worse than its parts"] for row in (first, *rest)] == [True, False, False]
    assert found["interaction", "a 0.15 + b 0.15"] == pytest.approx(0.6)


def test_first_failures_are_counted():
    _, outcome = study(
        bench_for(subject_for(threshold, FIVE_X, FIVE_Y), [lowering(0.1, 0.25)]), "first_failure"
    )
    counts = {row["first fails at"]: row["samples"] for row in outcome.tables["First failures"]}
    assert counts == {"clean": 1, "0.1": 1, "0.25": 1, "never": 2}
    assert [one.value for one in outcome.figures] == [0.6, 0.4]


def test_the_mean_corruption_error():
    x = np.repeat([0.55, 0.62, 0.7, 0.78, 1], [1, 1, 3, 3, 2]).repeat(10)[:, None]
    ours, weaker = subject_for(threshold, x), subject_for(lambda x: threshold(x - 0.04), x)
    found, _ = study(bench_for(ours, [lowering(0.1, 0.25)], weaker), "corruption_error", baseline=OTHER)
    assert (found["mce",], found["relative_mce",], found["mce_unnormalised",]) == pytest.approx(
        (0.6, 0.6, 0.3)
    )
    assert (
        study(bench_for(ours, [lowering(0.1, 0.25)], ours), "corruption_error", baseline=OTHER)[0]["mce",]
        == 1
    )
    assert ("mce",) not in study(bench_for(ours, [lowering(0.1)]), "corruption_error")[0]


def test_fault_scores_multiply():
    bench = bench_for(subject_for(lambda x: x, np.zeros((9, 1)), np.ones((9, 1)), problem=Regression()))
    for name, loss in (("a", 2.0), ("b", 1.25)):
        bench.conditions.append(Condition("perturbation", name, level=1))
        bench.conditions[-1].add_rows(np.arange(9), {"squared_error": np.full(9, loss)})
    found, _ = study(bench, "fault_score")
    assert [found[f"fault_score_{name}",] for name in ("product", "minimum", "mean")] == pytest.approx(
        [0.4, 0.5, 0.65], abs=1e-5
    )


def test_a_moving_average_is_deaf_to_its_zeros():
    average = subject_for(
        lambda x: x[..., -4:].mean(2), RANDOM.normal(size=(30, 1, 8)), problem=Regression(), input_range=None
    )
    _, outcome = study(bench_for(average), "frequency_response", bands=5)
    assert [error < 1e-6 for _, error in outcome.plots[0].series["with noise"]] == [
        False,
        False,
        True,
        False,
        True,
    ]


def test_temperature_scaling_repairs_overconfidence_on_other_samples():
    logits = RANDOM.normal(size=(3000, 1)) * [0, 2]
    y = RANDOM.random(3000) < 1 / (1 + np.exp(-logits[:, 1]))
    found, outcome = study(bench_for(subject_for(lambda x: 3 * x, logits, y, problem=SCORED)), "calibration")
    assert outcome.tables["Temperature"] == [
        {"temperature": pytest.approx(3, rel=0.12), "fitted on": 1500, "reported on": 1500}
    ]
    assert found["scaled_ece", "clean"] < found["unscaled_ece", "clean"] / 3


def test_unfamiliar_inputs_are_told_apart_and_probabilities_have_no_energy():
    near, far = RANDOM.uniform(0.45, 0.55, (20, 1)), RANDOM.uniform(0.8, 1, (20, 1))
    found, _ = study(
        bench_for(subject_for(threshold, far), other=subject_for(threshold, near)), "ood", data=OTHER
    )
    assert (found["ood_auroc", "msp"], found["ood_fpr95", "energy"], found["ood_auprc", "msp"]) == (1, 0, 1)
    bench = bench_for(
        subject_for(lambda x: threshold(x).log_softmax(1), far), other=subject_for(threshold, near)
    )
    found, outcome = study(bench, "ood", data=OTHER, scores="energy")
    assert not found and outcome.notes


@pytest.mark.parametrize("offset", [0, 1])
def test_a_shift_is_found_in_the_feature_that_moved(offset):
    x = np.random.default_rng(1).normal(size=(2, 150, 3))
    bench = bench_for(subject_for(lambda x: x, x[0]), other=subject_for(lambda x: x, x[1] + [0, offset, 0]))
    found, outcome = study(bench, "shift", data=OTHER)
    shifted = [row["feature"] for row in outcome.tables["Features, most shifted first"] if row["shifted"]]
    assert shifted == ["channel 1"] * offset and (found["mmd_p",] < 0.05) == offset
    assert [np.shape(points) for points in outcome.plots[0].series.values()] == [(150, 2)] * 2


def test_a_temporal_split_trains_only_on_the_past_and_shows_the_drift():
    time, x = RANDOM.permutation(400), RANDOM.random((400, 1))
    structure = Structure(time=time, until=time + 3)
    bench = bench_for(subject_for(threshold, x, (x[:, 0] < 0.5) != (time >= 320), structure=structure))
    for training, test in Study.named("temporal_split")().growing(bench).values():
        assert structure.until[training.position].max() < time[test.position].min()
    found, _ = study(bench, "temporal_split", windows=5)
    assert found["refit_accuracy", "future, from the last 100% of the past"] < 0.1
    assert found["refit_accuracy", "random split"] > 0.6
    assert (found["accuracy", "period 1 of 5"], found["accuracy", "period 5 of 5"]) == (1, 0)


def test_a_held_out_site_with_its_own_offset():
    site, x = np.repeat(["a", "b"], 50), RANDOM.random((100, 1))
    subject = subject_for(
        lambda x: x, x, x + 3 * (site == "b")[:, None], problem=Regression(), groups={"site": site}
    )
    found, _ = study(bench_for(subject), "site_split", site="site")
    assert (
        found["refit_mae", "site b"] == pytest.approx(3, abs=0.05) and found["refit_mae", "random split"] < 2
    )


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("site_split", {"site": "plant"}, "data.groups"),
        ("temporal_split", {}, "data.time"),
        ("calibration", {}, "needs labels"),
        ("ood", {"data": {"path": "absent.npz"}}, "absent.npz does not exist"),
        ("committee", {"models": [{"path": "absent.onnx"}]}, "absent.onnx does not exist"),
    ],
)
def test_a_study_that_cannot_run_is_refused_before_the_sweeps(method, settings, message):
    subject = subject_for(threshold, FIVE_X, labels="predicted", groups={"site": np.arange(5)})
    assert message in Selector(subject).refusal(Study.named(method)(**settings))


def test_a_committee_points_at_the_error():
    other = subject_for(lambda x: threshold(x + 0.15), FIVE_X, FIVE_Y)
    found, outcome = study(
        bench_for(subject_for(threshold, FIVE_X, FIVE_Y), other=other), "committee", models=OTHER
    )
    assert found == pytest.approx(
        {("disagreement",): np.log(2) / 5, ("unanimity",): 0.8, ("disagreement_auroc",): 1}
    )
    assert [row["index"] for row in outcome.tables["Samples to label first"]] == [4]


def test_invalid_input_is_rejected_or_silently_wrong():
    def guarded(x):
        if x.isinf().any():
            raise InputError("The model fails.")
        return threshold(x)

    found, _ = study(bench_for(subject_for(guarded, FIVE_X, FIVE_Y)), "invalid_input")
    for case in ("one value NaN", "one value infinite"):
        assert (found["rejection_rate", case], found["accuracy", case]) == (1, 0)
    assert (found["silent_error_rate", "all values 0"], found["silent_error_rate", "one value 1e9"]) == (
        0.8,
        0.2,
    )


def test_every_item_of_a_corpus_can_be_made_again_from_the_manifest(tmp_path):
    subject = subject_for(small_convnet(), random_images(4))
    chosen = [{"method": name, "severities": [1, 3, 5]} for name in ("poisson_noise", "lost_pixels")]
    _, outcome = study(bench_for(subject, folder=tmp_path), "amplification", perturbations=chosen)
    manifest = pd.read_parquet(path := tmp_path / outcome.files[0])
    assert len(manifest) == 4 * 2 * 3
    for item in manifest.itertuples():
        settings, shard = json.loads(item.settings), np.load(path.parent / item.file)
        alone = replace(subject, data=subject.data.subset([item.source]))
        again = bind(Perturbation.named(settings["method"])(**settings), alone, item.seed)
        assert torch.equal(
            again(alone.data.batch([0]), item.level, item.repeat)[0], torch.tensor(shard["x"][item.row])
        )
        assert (shard["source"][item.row], shard["y"][item.row]) == (item.source, subject.data.y[item.source])


def nan_at(value):
    return lambda x: torch.where((x - value).abs() < 1e-3, torch.nan, x)


def test_a_nan_answer_improves_no_figure():
    x, y, sweeps = np.full((9, 1), 0.5), np.ones((9, 1)), [lowering(0.1), lowering(0.2, name="more")]
    when_clean, when_lowered, sound = (
        subject_for(nan_at(value), x, y, problem=Regression()) for value in (0.5, 0.4, 9)
    )
    for bench, method, settings, metric in (
        (bench_for(when_clean, sweeps), "fault_score", {}, "fault_score_mean"),
        (bench_for(when_clean, sweeps, sound), "corruption_error", {"baseline": OTHER}, "relative_mce"),
        (bench_for(sound, sweeps, when_lowered), "corruption_error", {"baseline": OTHER}, "mce"),
        (bench_for(when_lowered, sweeps), "combinations", {}, "interaction"),
    ):
        [figure] = [one for one in Study.named(method)(**settings).run(bench).figures if one.metric == metric]
        assert np.isnan([figure.value, *figure.ci]).all(), metric


def test_a_corruption_that_the_baseline_shrugs_off_has_a_wide_interval():
    """The baseline fails on 1 and on 100 of 100. One error of ours, which 100 samples can miss, would be 1."""
    x, sweeps = np.repeat([0.55, 0.7], [1, 99])[:, None], [lowering(0.1), lowering(0.3, name="more")]
    bench = bench_for(subject_for(lambda x: threshold(x + 1), x), sweeps, subject_for(threshold, x))
    _, outcome = study(bench, "corruption_error", baseline=OTHER)
    highest = {(one.metric, *one.group): one.ci[1] for one in outcome.figures}
    assert highest["corruption_error", "lowering"] > 3 and highest["corruption_error", "more"] < 0.04
    assert highest["mce",] > 1.5 and highest["relative_mce",] > 1.5
