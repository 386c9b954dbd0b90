"""The command line, with no server set up."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from running_stack import SLEEPER, listening, still_alive, until

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.reporting.result import Result
from proofmark.terminal import show_result

pytestmark = pytest.mark.xdist_group("flows")
NOISE = {"method": "noise", "sigma": 0.1, "data": {"path": "five.npz"}}


def write_spec(folder, content):
    (folder / "spec.yaml").write_text(json.dumps(content))
    return folder / "spec.yaml"


def test_requirements_decide_the_exit_code(cli, threshold_files, tmp_path):
    spec = threshold_files | {
        "attacks": [{"method": "pgd", "eps": 0.45}],
        "properties": [{"vnnlib": "holds.vnnlib"}],
        "requirements": [{"level": 0.45, "at_least": 0.9}],
    }
    unmet = cli("evaluate", write_spec(tmp_path, spec), "--out", "unmet")
    assert unmet.returncode == 1
    assert "does not meet" in unmet.stdout and unmet.stdout.endswith(
        f"{tmp_path / 'unmet' / 'report.html'}\n"
    )
    assert cli("verify", "spec.yaml").returncode == 0

    before = (tmp_path / "unmet" / "result.json").read_bytes()
    again = cli("evaluate", "spec.yaml", "--out", "unmet")
    assert again.returncode == 2 and "never overwritten" in again.stderr
    assert (tmp_path / "unmet" / "result.json").read_bytes() == before


def test_a_damaged_file_gets_one_message(cli, threshold_files, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"not a model")
    done = cli("evaluate", write_spec(tmp_path, threshold_files), "--out", "run")
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1 and "model.onnx" in done.stderr
    assert not (tmp_path / "run").exists()


def test_check_lists_every_method_and_refuses_a_shape_that_does_not_fit(cli, threshold_files, tmp_path):
    done = cli("check", "--model", "model.onnx", "--data", "five.npz")
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("4 of 5", "autoattack", "crown", "It is for image"))
    np.savez(tmp_path / "five.npz", x=np.zeros((5, 3), np.float32), y=np.zeros(5, int))
    done = cli("check", write_spec(tmp_path, threshold_files))
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": {"method": "vanilla"}}, "no training data"),
        (
            {"train": {"method": "vanilla", "data": {"path": "five.npz"}, "augment": "fog"}},
            "'fog' cannot run",
        ),
        (
            {"train": NOISE | {"architecture": "nets.py:smooth"}, "certificates": [{"eps": 0.1}]},
            "operator Erf",
        ),
        ({"train": NOISE, "perturbations": [{"method": "noise", "stage": "after"}]}, "stage: after needs"),
    ],
)
def test_check_refuses_what_improve_refuses_before_it_trains(
    cli, threshold_files, tmp_path, monkeypatch, change, message
):
    monkeypatch.setattr("proofmark.tasks.contenders.train_model", lambda *_: pytest.fail("It trains."))
    (tmp_path / "nets.py").write_text(
        "from torch import nn\ndef smooth(): return nn.Sequential(nn.Linear(1, 2), nn.GELU())"
    )
    model = threshold_files["model"] | {"normalize": {"mean": 0}}
    spec = write_spec(tmp_path, threshold_files | {"model": model} | change)
    checked, improved = (cli(command, spec, "--trust-code") for command in ("check", "improve"))
    assert checked.returncode == improved.returncode == 2
    assert checked.stderr == improved.stderr and message in checked.stderr


def test_check_refuses_a_property_of_another_model(cli, threshold_files, tmp_path):
    spec = write_spec(
        tmp_path, {"model": threshold_files["model"], "properties": [{"vnnlib": "holds.vnnlib"}]}
    )
    assert cli("check", spec).returncode == 0
    (tmp_path / "holds.vnnlib").write_text((tmp_path / "holds.vnnlib").read_text().replace("Y_1", "Y_2"))
    assert "has 2 outputs" in cli("check", spec).stderr


def test_check_names_a_missing_extra_and_prints_names_as_text(cli, threshold_files, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "art", None)
    model = threshold_files["model"] | {"classes": ["\x1b[2J", "[red]"]}
    done = cli("check", write_spec(tmp_path, threshold_files | {"model": model, "attacks": ["art:DeepFool"]}))
    assert done.returncode == 2 and "proofmark[art]" in done.stderr
    assert "\\x1b[2J, [red]" in done.stdout and "\x1b" not in done.stdout


def test_a_long_table_keeps_every_perturbation_at_its_worst(capsys):
    def measured(method, level, value):
        about = {
            "kind": "perturbation",
            "metric": "accuracy",
            "ci": (0, 1),
            "n": 9,
            "seconds": 0,
            "condition": 1,
        }
        return Measurement(method=method, norm=None, level=level, value=value, **about)

    levels = list(enumerate((0.9, 0.25, 0.5), 1))
    rows = [measured(f"fault{number}", *level) for number in range(10) for level in levels]
    show_result(Result(flow="evaluate", name="long", mlflow_run_id="", measurements=rows))
    printed = capsys.readouterr().out
    assert printed.count("25.0%") == 10 and "50.0%" not in printed


def test_options_replace_the_paths_of_a_spec(cli, threshold_files, tmp_path):
    spec = write_spec(tmp_path, {"model": {"path": "old.onnx"}, "data": {"path": "old.npz", "limit": 3}})
    assert "3 of 5" in cli("check", spec, "--model", "model.onnx", "--data", "five.npz").stdout


def test_a_misspelt_key_is_refused_before_anything_heavy_loads(command, tmp_path):
    spec = write_spec(tmp_path, {"attacks": [{"method": "pgd", "eps": 0.1, "setps": 3}]})
    done = command(
        "-X", "importtime", Path(sys.executable).with_name("proofmark"), "evaluate", spec, program="python"
    )
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].endswith("attacks[0]: unknown key 'setps'. Did you mean 'steps'?")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not loaded & {"torch", "prefect", "mlflow", "pandas", "onnx"}


@pytest.mark.parametrize(
    "arguments",
    [
        ("evaluate",),
        ("verify", "missing.yaml"),
        ("improve", "spec.yaml"),
        ("baseline", "spec.yaml", "--run", "0"),
        ("audit", "spec.yaml", "--out", "run", "--junit", "run/result.json"),
    ],
)
def test_a_command_that_cannot_be_done_is_bad_input(cli, tmp_path, arguments):
    write_spec(tmp_path, {})
    done = cli(*arguments)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


def test_the_temporary_server_has_a_password_and_outlasts_ctrl_c_just_long_enough(tmp_path):
    (tmp_path / "sleeper.py").write_text(
        f"{SLEEPER}\nimport signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\nsleeper()"
    )
    script = subprocess.Popen(
        [sys.executable, tmp_path / "sleeper.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    with script:
        try:
            assert script.stdout.readline() == b"asleep\n"
            children = psutil.Process(script.pid).children()
            (address,) = listening(children)
            assert httpx.post(f"http://127.0.0.1:{address.port}/api/flow_runs/filter").status_code == 401
            os.killpg(script.pid, signal.SIGINT)
            assert script.wait(60) == -signal.SIGINT
        finally:
            script.kill()
    until(lambda: not still_alive(children))


def test_the_demo_shows_that_hardening_helps(cli, tmp_path):
    done = cli("demo", "--out", "demo")
    assert done.returncode == 0, done.stderr

    def accuracy(folder):
        measurements = json.loads((tmp_path / "demo" / folder / "result.json").read_text())["measurements"]
        return next(one["value"] for one in measurements if one["level"] == 0.1)

    assert accuracy("hardened") > accuracy("plain") + 0.15
    assert accuracy("hardened") >= accuracy("hardened-verified") > accuracy("plain-verified") + 0.15
