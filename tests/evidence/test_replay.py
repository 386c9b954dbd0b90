import json
import shutil

import numpy as np
import pytest
from evidence_kit import (
    FORMAT_1,
    copy_of,
    interval_property,
    linear_model,
    make_run,
    replace_in,
    threshold_spec,
)
from PIL import Image
from typer.testing import CliRunner

from proofmark.cli import app
from proofmark.components.errors import InputError
from proofmark.components.reporting.result import write_result
from proofmark.components.reporting.stored import read_result
from proofmark.flows.replay import replay

CERTIFICATE, SAMPLES = "crown certificate linf 0.1 accuracy", "crown linf 0.1, every sample"
ATTACKS = {"pgd linf 0.1 accuracy", "worst linf 0.1 accuracy"}


def full_spec(inputs):
    return threshold_spec(inputs) | {
        "attacks": [{"method": "pgd", "eps": 0.1, "steps": 3}],
        "certificates": [{"method": "crown", "eps": 0.1}],
        "properties": [
            interval_property(inputs / f"{name}.vnnlib", low)
            for name, low in (("holds", 0.6), ("fails", 0.4))
        ],
        "dossier": {"declared": {"eps": 0.1}, "must_hold": {"holds": 0, "fails": 0}},
    }


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    make_run(full_spec(root / "inputs"), root / "run")
    return root


@pytest.fixture
def folder(original, tmp_path):
    return copy_of(original / "run", tmp_path)


def faults(found, status="stale"):
    return {one.result for one in found.faults if one.status == status}


def change_array(path, name, change):
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {name: change(arrays[name])})


def test_an_untouched_folder_replays_in_full(folder):
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    found = replay(folder, prove=True)
    assert found.passed and not found.unchecked
    assert found.checked["proofs repeated"] == 1 + 3
    assert found.checked["counterexamples within their region, and violating in the model"] == 1 + 2
    assert found.checked["saved examples within their region, and violating in the model"] == 3 * 2
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_moved_folder_needs_no_original_for_its_dossier(tmp_path):
    make_run(full_spec(tmp_path / "inputs"), tmp_path / "run")
    moved, inputs = (
        (tmp_path / "run").rename(tmp_path / "moved"),
        (tmp_path / "inputs").rename(tmp_path / "elsewhere"),
    )
    found = replay(moved, prove=True)
    assert found.passed and found.checked["proofs repeated"] == 4
    assert found.checked["saved examples within their region, without the model"] == 4
    assert any("mislead the model" in line for line in found.unchecked)
    assert not replay(moved, prove=True, inputs=inputs).unchecked


@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("dossier/properties/001-holds.vnnlib", "0.6", "0.61", {"holds"}),
        (
            "dossier/properties/003-crown_linf_0.1/sample-1.vnnlib",
            "X_0 0.5",
            "X_0 0.6",
            {"crown linf 0.1, sample 1"},
        ),
        ("dossier/records/002-fails.jsonl", '"result":"falsified"', '"result":"proven"', {"fails"}),
        ("dossier/manifest.json", '"normalize": null', '"normalize": 1', {"holds", "fails", SAMPLES}),
        ("spec.yaml", "steps: 3", "steps: 4", ATTACKS),
        ("spec.yaml", "holds.vnnlib", "other.vnnlib", {"holds"}),
        ("spec.yaml", "eight_bit: false", "eight_bit: true", {*ATTACKS, CERTIFICATE, SAMPLES}),
        ("dossier/index.html", "proven", "certified", set()),
    ],
)
def test_a_change_marks_only_the_results_it_touches(folder, file, old, new, stale):
    replace_in(folder / file, old, new)
    found = replay(folder)
    assert not found.passed and faults(found) == stale and not faults(found, "fails")


def test_one_changed_weight_voids_every_result_of_that_model(folder, original, tmp_path):
    linear_model(folder / "dossier/models/model.onnx", [[1, -1.0000001]], [-0.5, 0.5])
    assert faults(replay(folder)) == {"holds", "fails"}
    inputs = shutil.copytree(original / "inputs", tmp_path / "inputs")
    linear_model(inputs / "model.onnx", [[1, -1.0000001]], [-0.5, 0.5])
    found = replay(original / "run", inputs=inputs)
    assert faults(found) == set(found.results) and "The model file" in found.faults[0].reason


def test_a_changed_original_property_or_sample(folder, original, tmp_path):
    inputs = shutil.copytree(original / "inputs", tmp_path / "inputs")
    replace_in(inputs / "fails.vnnlib", "0.4", "0.7")
    assert faults(replay(folder, inputs=inputs)) == {"fails"}
    x = np.load(folder / "dossier/centres/x.npy")
    x[3] += 1e-6
    np.save(folder / "dossier/centres/x.npy", x)
    assert faults(replay(folder)) == {"crown linf 0.1, sample 3", CERTIFICATE}


def test_a_changed_constant_in_the_users_own_spec(folder, original, tmp_path):
    spec, model = tmp_path / "mine.yaml", {"path": str(original / "inputs/model.onnx"), "input_range": [0, 1]}
    write_result(read_result(folder), spec)
    for unrelated in ({"model": model, "seed": 1}, {"model": {"path": "other.onnx"}}, "no spec"):
        spec.write_text(json.dumps(unrelated))
        assert replay(folder).passed
    spec.write_text(json.dumps({"model": model | {"normalize": {"mean": 0.001}}}))
    found = replay(folder)
    assert faults(found) == set(found.results) and "model.normalize" in found.faults[0].reason


def test_a_changed_declared_level_redoes_only_the_comparison(folder):
    replace_in(folder / "spec.yaml", "linf, eps: 0.1, within", "linf, eps: 0.3, within")
    found = replay(folder)
    assert faults(found) == {"the comparison with the declared level"}
    assert "does not meet: 3" in found.notes[0] and "meets:" not in found.notes[0]


def test_the_layout_of_a_file_is_no_change(folder):
    (folder / "result.json").write_text(
        json.dumps(json.loads((folder / "result.json").read_text()), indent=4)
    )
    (folder / "spec.yaml").write_text("# Reviewed.\n" + (folder / "spec.yaml").read_text())
    assert replay(folder).passed


def test_an_edited_result_is_found(folder):
    content = json.loads((folder / "result.json").read_text())
    content["measurements"][0]["value"], content["properties"][1]["result"] = 0.8, "proven"
    (folder / "result.json").write_text(json.dumps(content))
    assert faults(replay(folder), "fails") == {
        "pgd linf 0.1 accuracy",
        "fails",
        "the verdict on property fails",
    }


@pytest.mark.parametrize(
    ("shift", "reason"), [(-0.2, "beyond its budget"), (0.09, "answers the example correctly")]
)
def test_examples_are_replayed_and_not_only_hashed(folder, shift, reason):
    change_array(folder / "examples/pgd-0.npz", "x", lambda x: x + np.float32([[shift], [0]]))
    write_result(read_result(folder))
    [fault] = replay(folder).faults
    assert fault.result == "pgd linf 0.1 accuracy" and fault.status == "fails" and reason in fault.reason


def test_a_changed_counterexample_leaves_the_proofs_standing(folder):
    change_array(folder / "dossier/counterexamples/003-crown_linf_0.1.npz", "x", lambda x: x + 0.01)
    assert faults(replay(folder)) == {"crown linf 0.1, sample 2", "crown linf 0.1, sample 4"}


@pytest.mark.parametrize("hashes", [{}, {"digest": None}])
def test_an_edited_verdict_fails_and_one_on_a_stale_figure_is_stale(tmp_path, hashes):
    bounds = [{"level": 0.1, "at_least": 0.99}, {"at_least": 0.1}]
    make_run(full_spec(tmp_path) | {"requirements": bounds, "tolerance": 0.5}, folder := tmp_path / "run")
    assert replay(folder).passed
    attacked = "the verdict on accuracy ≥ 0.99 (worst 0.1)"
    content = json.loads((folder / "result.json").read_bytes())
    edited = content | {"requirements": [one | {"verdict": "meets"} for one in content["requirements"]]}
    (folder / "result.json").write_text(json.dumps(edited | hashes))
    found = replay(folder)
    assert faults(found, "fails") == {attacked, "the verdict on property fails"} and not faults(found)
    assert "result.json" in found.changes
    (folder / "result.json").write_text(json.dumps(content))
    (folder / "examples/worst-0.npz").unlink()
    assert faults(replay(folder)) == {"worst linf 0.1 accuracy", attacked}


def test_a_wrong_proof_is_overruled(tmp_path):
    spec = {
        "model": threshold_spec(tmp_path)["model"],
        "properties": [interval_property(tmp_path / "p.vnnlib", 0.4)],
    }
    make_run(spec, tmp_path / "run", lambda records: [records[0].model_copy(update={"result": "proven"})])
    assert any("--prove" in line for line in replay(tmp_path / "run").unchecked)
    [fault] = replay(tmp_path / "run", prove=True).faults
    assert "a counterexample was found" in fault.reason


def test_missing_files_and_links_out_of_the_folder(folder, tmp_path):
    (folder / "examples/worst-0.npz").rename(tmp_path / "outside.npz")
    (folder / "examples/worst-0.npz").symlink_to(tmp_path / "outside.npz")
    shutil.rmtree(folder / "dossier/records")
    found = replay(folder)
    assert faults(found) == {"worst linf 0.1 accuracy", "holds", "fails", SAMPLES}
    assert "leads out" in found.changes["examples/worst-0.npz"]
    shutil.rmtree(folder / "dossier")
    assert "the dossier" in faults(replay(folder))


def test_no_code_runs_without_trust(folder, tmp_path):
    (tmp_path / "plugin.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    replace_in(folder / "spec.yaml", "plugins: []", f"plugins: [{tmp_path / 'plugin.py'}]")
    write_result(read_result(folder))
    assert replay(folder, prove=True).passed and not (tmp_path / "ran").exists()
    assert replay(folder, trust_code=True).passed and (tmp_path / "ran").exists()


def test_a_folder_of_images_in_another_layout(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(18):
        (tmp_path / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(pixels).save(last := tmp_path / "images" / "ab"[number % 2] / f"{number}.png")
    model = linear_model(tmp_path / "model.onnx", rng.normal(size=(48, 2)), [0, 0], shape=(4, 4, 3))
    spec = {
        "model": {"path": model, "channel_order": "bgr", "normalize": {"mean": 0.5}},
        "data": {"path": str(tmp_path / "images")},
        "attacks": [{"method": "pgd", "norm": "l2", "eps": 0.3, "steps": 3}],
        "constraints": {"eight_bit": True},
    }
    make_run(spec, tmp_path / "run")
    found = replay(tmp_path / "run")
    assert found.passed and not found.unchecked and found.checked["hashes of the original inputs"] == 19
    Image.fromarray(255 - pixels).save(last)
    assert last.name in replay(tmp_path / "run").faults[0].reason


def test_the_command_and_its_exit_codes(folder, tmp_path):
    done = CliRunner().invoke(app, ["replay", str(folder)])
    assert done.exit_code == 0 and "Checked:" in done.output and "--prove repeats them" in done.output
    replace_in(folder / "dossier/properties/001-holds.vnnlib", "0.6", "0.61")
    done = CliRunner().invoke(app, ["replay", str(folder)])
    assert done.exit_code == 1 and "Of 11 results, 1 are stale" in done.output
    for text, message in (('{"format": 2}', "is of format 2"), ("{", "is damaged")):
        (folder / "result.json").write_text(text)
        with pytest.raises(InputError, match=message):
            replay(folder)
    with pytest.raises(InputError, match="not a run folder"):
        replay(tmp_path)


@pytest.mark.parametrize("name", ["evaluate", "verify", "improve"])
def test_the_first_folders_of_format_1_replay(name):
    assert replay(FORMAT_1 / name).passed
    found = replay(FORMAT_1 / name, prove=True, inputs=FORMAT_1 / "inputs")
    assert (
        found.passed and found.checked["saved examples within their region, and violating in the model"] >= 3
    )
    assert found.checked["proofs repeated"] == (name == "verify")


def test_a_folder_without_hashes_is_still_held_to_its_evidence(tmp_path):
    folder = copy_of(FORMAT_1 / "verify", tmp_path)
    content = json.loads((folder / "result.json").read_text())
    content["properties"][1]["counterexample"]["input"] = [0.7] * 16
    (folder / "result.json").write_text(json.dumps(content))
    change_array(folder / "examples/crown-0.npz", "x", lambda x: x + 0.1)
    assert faults(replay(folder, inputs=FORMAT_1 / "inputs"), "fails") == {
        "fails",
        "crown certificate linf 0.03 accuracy",
    }
