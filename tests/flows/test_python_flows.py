"""The flows from Python, with no server set up."""

import hashlib
import json
import re

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from known_models import BUDGETS, EXACT_CURVE, FIVE_X, FIVE_Y, Function, threshold
from mlflow import MlflowClient

import proofmark
from proofmark import InputError
from proofmark.components.assessment.bracket import check_bracket
from proofmark.conf.spec_file import load_spec
from proofmark.tasks import tracking

pytestmark = pytest.mark.xdist_group("flows")


def values(result, method):
    return [one.value for one in result.measurements if one.method == method]


def test_evaluate_writes_the_run_folder_and_mlflow(threshold_files, tmp_path):
    spec = threshold_files | {
        "name": "<b>weld</b>",
        "attacks": [{"method": "pgd", "eps": BUDGETS}],
        "perturbations": [{"method": "gaussian_noise", "levels": [0, 0.1]}],
        "certificates": [{"method": "crown", "eps": 0.1}],
        "requirements": [
            {"level": 0.1, "at_least": 0.2, "basis": "<script>"},
            {"method": "crown", "at_least": 0.99},
        ],
    }
    result = proofmark.evaluate(spec, tmp_path / "run")
    stored = json.loads((tmp_path / "run" / "result.json").read_text())
    assert (stored["format"], stored["clean"]) == (1, {"n": 5, "accuracy": 0.8})
    assert values(result, "pgd") == values(result, "worst") == [count / 5 for count in EXACT_CURVE]
    assert [one["verdict"] for one in stored["requirements"]] == ["meets"]

    examples = np.load(result.folder / stored["measurements"][1]["examples"])
    assert examples["index"].tolist() == [2, 4] and examples["x"].dtype == np.float32
    assert (examples["x"] < 0.5).all()
    table = pd.read_parquet(result.folder / "samples.parquet")
    assert all(
        table[table["condition"] == one.condition]["correct"].mean() == one.value
        for one in result.measurements
    )
    assert load_spec(result.folder / "spec.yaml") == load_spec(spec)

    page = result.report.read_text()
    assert "<svg" in page and "<script" not in page and "<b>weld" not in page
    assert not re.search(r'(src|href)="(?!#|data:)', page)

    client = MlflowClient(tracking.tracking_uri())
    run = client.get_run(stored["mlflow_run_id"])
    assert run.info.status == "FINISHED" and run.data.metrics["pgd/linf/0.1/accuracy"] == 0.6
    assert run.data.params["attacks.0.steps"] == "40"
    assert (
        run.data.params["sha256.model"] == hashlib.sha256((tmp_path / "model.onnx").read_bytes()).hexdigest()
    )
    assert {one.path for one in client.list_artifacts(run.info.run_id)} == {
        one.name for one in result.folder.iterdir()
    }


def test_verify_meets_the_attacked_curve(threshold_files, tmp_path):
    spec = threshold_files | {
        "attacks": [{"eps": BUDGETS}],
        "certificates": [{"method": "auto", "eps": BUDGETS}],
        "properties": [{"vnnlib": tmp_path / f"{name}.vnnlib"} for name in ("holds", "fails")],
    }
    attacked, result = proofmark.evaluate(spec), proofmark.verify(spec)
    assert values(result, "auto") == values(attacked, "strong") == [count / 5 for count in EXACT_CURVE]
    assert [one.result for one in result.properties] == ["proven", "falsified"]
    assert 0.4 <= result.properties[1].counterexample.input[0] <= 0.5
    assert [one.verdict for one in result.requirements] == ["meets", "does not meet"]
    check_bracket(attacked.folder, result.folder)


def test_a_module_and_arrays_from_python_get_the_default_suite():
    data = np.float32(FIVE_X), np.array(FIVE_Y)
    result = proofmark.evaluate({}, model=Function(threshold), data=data)
    assert values(result, "strong")[0] == 0.8 and values(result, "strong")[-1] == 0.6
    assert load_spec(result.folder / "spec.yaml").attacks[0].method == "strong"


def test_a_registered_model_is_fetched_by_its_alias(threshold_files, tmp_path):
    client = MlflowClient(tracking.tracking_uri())
    run = client.create_run(client.create_experiment("registered", (tmp_path / "store").as_uri()))
    client.log_artifact(run.info.run_id, tmp_path / "model.onnx", "model")
    client.create_registered_model("threshold")
    version = client.create_model_version("threshold", f"{run.info.artifact_uri}/model", run.info.run_id)
    client.set_registered_model_alias("threshold", "live", version.version)
    spec = threshold_files | {
        "model": {"path": "models:/threshold@live"},
        "attacks": [{"method": "fgsm", "eps": 0.1}],
    }
    assert values(proofmark.evaluate(spec), "fgsm") == [0.6]
    with pytest.raises(InputError, match="Cannot fetch models:/threshold@gone"):
        proofmark.evaluate(spec | {"model": {"path": "models:/threshold@gone"}})


def test_improve_exports_a_model_that_it_can_start_from(tmp_path):
    random = np.random.default_rng(0)
    for name, count in (("train", 300), ("test", 40)):
        y = random.integers(0, 2, count)
        np.savez(
            tmp_path / f"{name}.npz",
            x=np.uint8(random.integers(0, 90, (count, 6, 6, 1)) + 160 * y[:, None, None, None]),
            y=y,
        )
    train = {"method": "pgd", "data": {"path": tmp_path / "train.npz"}, "eps": 0.1, "epochs": 3, "steps": 2}
    spec = {"data": {"path": tmp_path / "test.npz"}, "train": train | {"architecture": "convnet"}}
    result = proofmark.improve(spec)
    assert values(result, "pgd") == [1.0]
    model = result.folder / result.model_file
    session = onnxruntime.InferenceSession(model)
    x = torch.tensor([0.1, 0.9, 0.8]).reshape(3, 1, 1, 1).expand(3, 1, 6, 6).contiguous().numpy()
    assert session.run(None, {session.get_inputs()[0].name: x})[0].argmax(1).tolist() == [0, 1, 1]
    history = MlflowClient(tracking.tracking_uri()).get_metric_history(result.mlflow_run_id, "train/loss")
    assert [one.step for one in history] == [1, 2, 3]

    again = proofmark.improve(spec | {"model": {"path": model}, "train": train})
    assert values(again, "pgd") == [1.0]
    assert again.training.epochs[0].loss < result.training.epochs[0].loss


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"perturbations": [{"method": "gaussian_blur", "levels": 1}]},
            "cannot run.*Use instead: .*gaussian_noise",
        ),
        ({"attacks": [], "requirements": [{"metric": "mae", "at_most": 1}]}, "matches nothing"),
        ({"attacks": [{"method": "pgd", "eps": 0.1, "target": 2}]}, "has 2 classes"),
    ],
)
def test_a_run_that_cannot_be_done_leaves_nothing_behind(threshold_files, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        proofmark.evaluate(threshold_files | change, tmp_path / "runs" / "one")
    assert not list((tmp_path / "runs").iterdir())
