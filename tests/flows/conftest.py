import subprocess
import sys

import numpy as np
import pytest
from known_models import FIVE_X, FIVE_Y
from running_stack import BIN, PATIENCE, Stack
from threshold_file import save_threshold

from proofmark.cli import main


@pytest.fixture(scope="session")
def shared_stack(tmp_path_factory):
    shared = Stack(tmp_path_factory.mktemp("stack"))
    yield shared
    if shared.process:
        shared.stop()


@pytest.fixture
def stack(shared_stack):
    """`proofmark up` with no gpu worker. Tests that use it are marked `xdist_group("stack")`."""
    return shared_stack.ready()


@pytest.fixture
def beside_stack(stack, monkeypatch):
    """Flows called from this process find the stack through PROOFMARK_HOME alone."""
    monkeypatch.setenv("PROOFMARK_HOME", str(stack.home))
    monkeypatch.setenv("PROOFMARK_SERVED_ARTIFACTS", "")
    return stack


@pytest.fixture
def command(tmp_path):
    def run(*arguments, env=None, program="proofmark", cwd=tmp_path):
        return subprocess.run(
            [BIN / program, *map(str, arguments)],
            env=env,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys, caplog):
    """As `command`, but in this process, which has done the slow imports."""
    caplog.set_level("ERROR", "mlflow")

    def run(*arguments):
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["proofmark", *map(str, arguments)])
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def threshold_files(tmp_path):
    """The threshold model, its five points, and a property that holds and one that does not."""
    save_threshold(tmp_path / "model.onnx")
    np.savez(tmp_path / "five.npz", x=np.float32(FIVE_X), y=FIVE_Y)
    for name, low in (("holds", 0.6), ("fails", 0.4)):
        declared = "".join(f"(declare-const {one} Real)\n" for one in ("X_0", "Y_0", "Y_1"))
        asserted = f"(assert (>= X_0 {low}))\n(assert (<= X_0 0.8))\n(assert (<= Y_0 Y_1))\n"
        (tmp_path / f"{name}.vnnlib").write_text(declared + asserted)
    return {
        "model": {"path": str(tmp_path / "model.onnx"), "input_range": [0, 1]},
        "data": {"path": str(tmp_path / "five.npz")},
    }
