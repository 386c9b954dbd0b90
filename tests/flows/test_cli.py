"""The command line and the deployments, as real processes."""

import json
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest


def write_spec(folder, content):
    (folder / "spec.yaml").write_text(json.dumps(content))
    return folder / "spec.yaml"


def test_requirements_decide_the_exit_code_on_a_running_server(
    command, prefect_server, threshold_files, tmp_path
):
    spec = threshold_files | {
        "attacks": [{"method": "pgd", "eps": 0.45}],
        "properties": [{"vnnlib": "holds.vnnlib"}],
        "requirements": [{"level": 0.45, "at_least": 0.9}],
    }
    unmet = command("evaluate", write_spec(tmp_path, spec), "--out", "unmet", env=prefect_server)
    assert (unmet.returncode, unmet.stderr) == (1, "")
    assert "does not meet" in unmet.stdout and unmet.stdout.endswith(
        f"{tmp_path / 'unmet' / 'report.html'}\n"
    )
    assert command("verify", "spec.yaml", env=prefect_server).returncode == 0

    tasks = httpx.post(f"{prefect_server['PREFECT_API_URL']}/task_runs/filter").json()
    names = {task["name"].partition(":")[0] for task in tasks}
    assert names >= {"data preparation", "format check", "method selection", "attack sweep", "visualisation"}

    before = (tmp_path / "unmet" / "result.json").read_bytes()
    again = command("evaluate", "spec.yaml", "--out", "unmet")
    assert again.returncode == 2 and "never overwritten" in again.stderr
    assert (tmp_path / "unmet" / "result.json").read_bytes() == before


def test_a_damaged_file_gets_one_message(command, prefect_server, threshold_files, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"not a model")
    done = command("evaluate", write_spec(tmp_path, threshold_files), "--out", "run", env=prefect_server)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1 and "model.onnx" in done.stderr
    assert not (tmp_path / "run").exists()


def test_check_lists_every_method_and_refuses_a_shape_that_does_not_fit(command, threshold_files, tmp_path):
    done = command("check", "--model", "model.onnx", "--data", "five.npz")
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("4 of 5", "autoattack", "crown", "It is for image data"))
    np.savez(tmp_path / "five.npz", x=np.zeros((5, 3), np.float32), y=np.zeros(5, int))
    done = command("check", write_spec(tmp_path, threshold_files))
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


def test_a_misspelt_key_is_refused_before_anything_heavy_loads(command, tmp_path):
    spec = write_spec(tmp_path, {"attacks": [{"method": "pgd", "eps": 0.1, "setps": 3}]})
    done = command(
        "-X", "importtime", Path(sys.executable).with_name("proofmark"), "evaluate", spec, program="python"
    )
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].endswith("attacks[0]: unknown key 'setps'. Did you mean 'steps'?")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not loaded & {"torch", "prefect", "mlflow", "pandas", "onnx"}


@pytest.mark.parametrize("arguments", [("evaluate",), ("verify", "missing.yaml"), ("improve", "spec.yaml")])
def test_a_command_with_nothing_to_do_is_bad_input(command, tmp_path, arguments):
    write_spec(tmp_path, {})
    done = command(*arguments)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


def test_the_deployments_run_on_a_worker(command, prefect_server, threshold_files, tmp_path):
    def prefect(*arguments, cwd=tmp_path):
        done = command("--no-prompt", *arguments, program="prefect", env=prefect_server, cwd=cwd)
        assert done.returncode == 0, done.stdout + done.stderr

    prefect("work-pool", "create", "cpu", "--type", "process")
    prefect("deploy", "--all", cwd=Path(__file__).parents[2])
    deployments = httpx.post(f"{prefect_server['PREFECT_API_URL']}/deployments/filter").json()
    assert {one["name"] for one in deployments} >= {"evaluate", "improve", "verify", "audit", "audit-custom"}
    assert httpx.get(f"{prefect_server['PREFECT_API_URL']}/work_pools/gpu").json()["concurrency_limit"] == 1

    spec = write_spec(tmp_path, threshold_files | {"attacks": [{"method": "pgd", "eps": 0.1}]})
    prefect(
        "deployment",
        "run",
        "evaluate/evaluate",
        "--param",
        f"spec={spec}",
        "--param",
        f"out={tmp_path / 'run'}",
    )
    prefect("worker", "start", "--pool", "cpu", "--run-once")
    assert json.loads((tmp_path / "run" / "result.json").read_text())["measurements"][0]["value"] == 0.6


def test_the_demo_shows_that_hardening_helps(command, tmp_path):
    done = command("demo", "--out", "demo")
    assert done.returncode == 0, done.stderr

    def accuracy(folder):
        measurements = json.loads((tmp_path / "demo" / folder / "result.json").read_text())["measurements"]
        return next(one["value"] for one in measurements if one["level"] == 0.1)

    assert accuracy("hardened") > accuracy("plain") + 0.15
    assert accuracy("hardened") >= accuracy("hardened-verified") > accuracy("plain-verified") + 0.15
