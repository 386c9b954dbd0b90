"""Watermarks, and the benchmark of corruptions that do not overlap."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from defences.defence_kit import MLP, accuracy, digits, figures, fit, on_test_set, plain, study
from scipy.stats import chisquare

from proofmark.components.defences import theft
from proofmark.components.defences.key import Key
from proofmark.components.defences.watermark import matches_needed, triggers_of
from proofmark.components.errors import InputError
from proofmark.components.perturbations.scene import Scene
from proofmark.components.studies.methods.corruption_benchmark import CorruptionBenchmark
from proofmark.components.studies.overlap import Benchmark, categories, overlaps, representatives
from proofmark.components.threat import Domain
from proofmark.components.training.loop import train
from proofmark.conf.jobs.files import paths_in
from proofmark.conf.spec_file import load_spec, save_spec

SECRET = "correct horse battery staple"


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    key = tmp_path_factory.mktemp("key") / "key.txt"
    key.write_text(SECRET)
    architecture = {"method": "mlp", "hidden": [128, 128]}
    return key, fit("watermark", architecture=architecture, key_file=key, epochs=50, learning_rate=0.01)


def test_the_matches_that_a_claim_needs():
    assert matches_needed(100, 10) == 28 and matches_needed(20, 2) == 20


def test_triggers_follow_from_the_key_alone(tmp_path):
    (tmp_path / "key").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    arguments = (1000, (3, 20, 30), 7, Domain(-1, 1))
    first, again, other = (
        triggers_of(key, *arguments) for key in (Key(SECRET.encode()), Key.read(tmp_path / "key"), Key(b"x"))
    )
    assert (
        torch.equal(first.x, again.x) and torch.equal(first.y, again.y) and not torch.equal(first.y, other.y)
    )
    assert (
        -1 <= first.x.min() < -0.99
        and 0.99 < first.x.max() <= 1
        and chisquare(first.y.bincount()).pvalue > 0.01
    )


def test_bad_keys_and_open_ranges(tmp_path):
    (tmp_path / "key").write_text("short")
    for name, message in (("key", "16 to"), ("absent", "Cannot read")):
        with pytest.raises(InputError, match=message):
            Key.read(tmp_path / name)
    with pytest.raises(InputError, match="both ends"):
        triggers_of(Key(b"x"), 20, (3,), 2, Domain())


def test_only_the_marked_model_under_its_own_key_passes(marked, tmp_path):
    (key, trained), wrong = marked, tmp_path / "wrong.txt"
    wrong.write_text(SECRET + "!")
    assert accuracy(trained.network) > accuracy(plain()) - 0.03 and not trained.history.warnings
    commitment = trained.files["commitment.txt"].decode().strip()
    found = study(
        on_test_set(trained.network), tmp_path, "watermark", key_file=key, commitment=commitment, tests=[]
    )
    assert figures(found, "trigger_accuracy")[""] >= 0.95 and figures(found, "watermark_p")[""] < 1e-80
    for network, tried in ((trained.network, wrong), (plain(), key)):
        found = study(on_test_set(network), tmp_path, "watermark", key_file=tried)
        assert figures(found, "watermark_p")[""] > 1e-3 and "does not carry" in found.notes[0]
    with pytest.raises(InputError, match="commitment"):
        study(on_test_set(trained.network), tmp_path, "watermark", key_file=wrong, commitment=commitment)


@pytest.mark.parametrize("gradients", [True, False])
def test_removal_ambiguity_and_evasion(marked, tmp_path, gradients):
    key, trained = marked
    found = study(
        on_test_set(trained.network, gradients=gradients), tmp_path, "watermark", key_file=key, epochs=20
    )
    rows = {(row["attack"], row["level"]): row for row in found.tables["Removal and evasion"]}
    for attack in ("distillation", "detection"):
        assert not rows[attack, None]["passes"] and rows[attack, None]["task accuracy"] > 0.8
    assert rows["purification", None]["task accuracy"] > 0.9
    if gradients:
        assert rows["quantisation", 1 / 127]["matches"] >= 95 > rows["pruning", 0.9]["matches"]
        assert (
            rows["fine_tuning", 3e-4]["passes"]
            and rows["fine_tuning", 1e-2]["matches"] < rows["none", None]["matches"]
        )
    assert [(row["passes"], row["follows from a key"]) for row in found.tables["Rival claims"]] == [
        (True, False),
        (False, True),
    ]
    assert SECRET not in found.model_dump_json() + trained.studies[0].model_dump_json() and not list(
        tmp_path.iterdir()
    )


def test_a_spec_holds_the_commitment_and_sends_the_key_nowhere(tmp_path):
    (key := tmp_path / "key.txt").write_text(SECRET)
    entry = {"method": "watermark", "key_file": str(key)}
    spec = load_spec({"train": entry, "studies": [entry]})
    assert not list(paths_in(spec.model_dump())) and spec.train[0].commitment == Key.read(key).commitment
    save_spec(spec, tmp_path / "spec.yaml")
    key.unlink()
    assert SECRET not in (tmp_path / "spec.yaml").read_text()
    assert load_spec(tmp_path / "spec.yaml").train == spec.train


def test_a_mark_that_did_not_take_is_called_out(marked):
    assert (
        "learnt only" in fit("watermark", architecture=MLP, key_file=marked[0], epochs=1).history.warnings[-1]
    )


def test_the_overlap_of_two_corruptions():
    matrix = overlaps(
        np.full(4, 0.5),
        np.array([[0.9, 0.7, 0.3, 0.5], [0.6, 0.9, 0.5, 0.5], [0.5, 0.5, 0.9, 0.5], [0.5] * 4]),
    )
    np.testing.assert_allclose(matrix[:3, :3], [[1, 0.375, 0], [0.375, 1, 0], [0, 0, 1]])
    assert np.isnan(matrix[3]).all() and np.isnan(matrix[:, 3]).all()


def test_categories_grow_until_their_rows_correlate():
    family = np.array([0, 1, 2, 3, 0, 1, 2, 3, 0])
    matrix = np.where(family[:, None] == family, 0.8, 0.0) + 0.2 * np.eye(9)
    groups = categories(matrix, 0)
    assert len(groups) > 2 and all(
        any(set(np.flatnonzero(family == one)) <= set(group) for group in groups) for one in range(4)
    )
    chosen = representatives(matrix, groups, 5)
    assert {len(set(chosen) & set(group)) for group in groups} == {2}


def test_a_benchmark_is_made_saved_and_scored(tmp_path):
    levels = {
        "snow": 0.3,
        "rain": 0.7,
        "flip_horizontal": 1,
        "rotation": [40, 50],
        "gaussian_noise": 0.01,
    }
    candidates = [{"method": name, "levels": level} for name, level in levels.items()]
    trained = fit("overlap", architecture=MLP, perturbations=candidates, epochs=15, learning_rate=0.01)
    (path := tmp_path / "benchmark.json").write_bytes(trained.files["benchmark.json"])
    benchmark = Benchmark.read(path)
    assert benchmark.undefined == ["gaussian_noise"] and "gaussian_noise" in trained.history.warnings[-1]
    assert (
        benchmark.category_of("snow")
        == benchmark.category_of("rain")
        != benchmark.category_of("flip_horizontal")
    )
    hardened = fit(
        "corruption", architecture=MLP, perturbations=candidates, epochs=15, learning_rate=0.01
    ).network
    before, after = (
        study(on_test_set(one), tmp_path, "corruption_benchmark", path=path)
        for one in (trained.network, hardened)
    )
    score = figures(before, "benchmark_accuracy")[""]
    assert figures(after, "benchmark_accuracy")[""] > score + 0.05
    assert figures(before, "benchmark_drop")[""] == pytest.approx(accuracy(trained.network) - score)
    assert len(before.tables["Drop by corruption and severity"]) == sum(
        len(one.levels) for one in benchmark.corruptions
    )
    padded = [one.model_copy(update={"levels": (0.0, *one.levels)}) for one in benchmark.corruptions]
    path.write_text(benchmark.model_copy(update={"corruptions": (*padded, padded[0])}).model_dump_json())
    again = study(on_test_set(trained.network), tmp_path, "corruption_benchmark", path=path)
    assert figures(again, "benchmark_accuracy")[""] == pytest.approx(score)
    assert "shape" in CorruptionBenchmark(path=path).obstacle(replace(digits()[1], shape=(3, 8, 8)))
    path.write_text("{}")
    with pytest.raises(InputError, match="not a benchmark"):
        Benchmark.read(path)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_thief_keeps_the_last_epoch_and_takes_torchscript(monkeypatch):
    histories, subject = [], on_test_set(plain(), 100)
    script = torch.jit.trace(plain(), subject.data.batch(slice(2)).x)
    subject = replace(subject, model=replace(subject.model, module=lambda: script))

    def recording(*arguments):
        histories.append((trained := train(*arguments)).history)
        return trained

    monkeypatch.setattr(theft, "train", recording)
    variants = [*theft.Thief(subject, subject.data, Scene(subject.data), 3, 0).removals()]
    assert len(variants) == 14 and [one.kept_epoch for one in histories] == [3] * 4
