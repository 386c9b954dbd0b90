"""From a spec to a marked model with its safeguard, and on to production."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from proofmark import InputError, improve, verify
from proofmark.serving import load_safeguard

pytestmark = pytest.mark.xdist_group("flows")
SECRET = "a secret that no server may hold"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two classes, around 0.3 and 0.7 in each of twelve values."""
    folder, random = tmp_path_factory.mktemp("defences"), np.random.default_rng(0)
    for name in ("train", "test"):
        y = random.integers(0, 2, 200)
        x = 0.3 + 0.4 * y[:, None] + 0.03 * random.normal(size=(200, 12))
        np.savez(folder / f"{name}.npz", x=np.float32(x), y=y)
    (folder / "key.txt").write_text(SECRET)
    return folder


@pytest.fixture(scope="module")
def marked(folder):
    mark = {"method": "watermark", "key_file": str(folder / "key.txt"), "triggers": 30}
    train = {
        "architecture": "mlp",
        "epochs": 25,
        "batch_size": 32,
        "data": {"path": str(folder / "train.npz")},
    }
    guard = {"method": "safeguard", "eps": 0.3, "detectors": "distance", "samples": 10, "steps": 2}
    spec = {
        "model": {"input_range": [0, 1]},
        "data": {"path": str(folder / "test.npz")},
        "train": mark | train,
        "studies": [mark | {"tests": []}, guard],
        "requirements": [{"metric": "watermark_p", "at_most": 1e-6}],
        "exports": ["onnx"],
    }
    return improve(spec, folder / "marked")


def test_only_the_marked_model_passes_and_the_key_is_written_nowhere(marked):
    assert marked.passed and marked.requirements
    assert (marked.folder / "commitment.txt").read_text().strip() in (marked.folder / "spec.yaml").read_text()
    for root in (marked.folder, Path(os.environ["PROOFMARK_HOME"])):
        assert not [
            file for file in root.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()
        ]


def test_the_runs_safeguard_serves_its_own_model_only(marked, tmp_path):
    safeguard = load_safeguard(marked.folder / "safeguard.npz")
    answers = safeguard([[0.7] * 12, [0.5] * 6 + [0.9] * 6, [2] * 12])
    assert [(one.status, one.prediction) for one in answers] == [
        ("accepted", "1"),
        ("out_of_distribution", None),
        ("invalid", None),
    ]
    with pytest.raises(InputError, match="not the one"):
        load_safeguard(
            marked.folder / "safeguard.npz", marked.folder / marked.improvement.before.folder / "model.onnx"
        )
    for name in ("safeguard.npz", "spec.yaml"):
        shutil.copy(marked.folder / name, tmp_path)
    moved = load_safeguard(tmp_path / "safeguard.npz", model=marked.folder / "model.onnx")
    assert moved.predict([0.3] * 12).prediction == "0"


def test_verify_keeps_smoothing_apart_from_proofs(marked, folder):
    questions = [
        {"method": "smoothing", "sigma": 0.05, "eps": 0.05, "draws": 200},
        {"method": "lipschitz", "eps": 0.01},
    ]
    spec = {
        "model": {"path": str(marked.folder / "model.onnx")},
        "data": {"path": str(folder / "test.npz"), "limit": 12},
    }
    found = {
        (one.method, one.metric, one.level): one
        for one in verify(spec | {"certificates": questions}, folder / "verified").measurements
    }
    smoothed, proven = found["smoothing", "accuracy", 0.05], found["lipschitz", "accuracy", 0.01]
    assert (smoothed.value, smoothed.alpha, smoothed.verdicts) == (1, 0.001, None)
    assert (proven.value, proven.alpha, proven.verdicts["proven"]) == (1, None, 12)
    assert found["smoothing", "abstention_rate", 0].value == 0
