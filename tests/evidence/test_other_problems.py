import numpy as np
import pytest
from evidence_kit import make_run, records_of
from tiny_problems import CASES, to_onnx

from proofmark.components.debiai.tables import results_of
from proofmark.components.reporting.stored import StoredRun
from proofmark.flows.compare import compare
from proofmark.flows.replay import replay

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def spec_for(problem, folder):
    network, (x, y), rest = CASES[problem](folder)
    np.savez(folder / "data.npz", x=x, y=y)
    model = to_onnx(network, x, folder / "model.onnx")
    return {"model": {"path": model}, "data": {"path": str(folder / "data.npz")}, **rest}


@pytest.mark.parametrize("problem", CASES)
def test_replay_compare_and_export(problem, tmp_path):
    attacks = [{"method": "pgd", "eps": 0.2, "steps": 3}, {"method": "patch", "eps": 0.3, "steps": 2}]
    result = make_run(spec_for(problem, tmp_path) | {"attacks": attacks}, folder := tmp_path / "run")
    found = replay(folder)
    assert found.passed and not found.unchecked
    assert found.checked["saved examples within their region, and violating in the model"]
    differences = compare([folder, folder]).comparison.differences
    assert len(differences) == len(result.baseline + result.measurements)
    assert all(one.paired and one.ci[0] <= 0 <= one.ci[1] and one.better is None for one in differences)
    cells = [cell for model in results_of([StoredRun.open(folder)]) for cell, *_ in model["columns"].values()]
    assert not any(str(cell).startswith("[") for cell in cells)


def test_a_segmenters_certificate(tmp_path):
    certificates = [{"method": "interval", "eps": [0.001, 0.3]}]
    spec = spec_for("segmentation", tmp_path) | {"tolerance": 0.3, "certificates": certificates}
    make_run(spec, folder := tmp_path / "run")
    small, large = (records_of(folder, goal) for goal in (1, 2))
    assert {one["result"] for one in small} == {"proven"} and "proven" not in {one["result"] for one in large}
    assert small[0]["region"]["note"] == "No VNN-LIB file is written for segmentation."
    found = replay(folder, prove=True)
    assert found.passed and found.checked["proofs repeated"] == 8
