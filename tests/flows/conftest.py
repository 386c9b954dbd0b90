import os
import subprocess
import time

import httpx
import numpy as np
import pytest
from known_models import FIVE_X, FIVE_Y
from running_stack import BIN, Stack, free_port
from threshold_file import save_threshold


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The environment of a user who has a Prefect server running."""
    port = free_port()
    environment = os.environ | {
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
    }
    command = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    server = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            try:
                httpx.get(f"{environment['PREFECT_API_URL']}/health").raise_for_status()
                break
            except httpx.HTTPError:
                time.sleep(0.3)
        yield environment
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="session")
def shared_stack(tmp_path_factory):
    shared = Stack(tmp_path_factory.mktemp("stack"))
    yield shared
    shared.stop()


@pytest.fixture
def stack(shared_stack):
    """`proofmark up` with no gpu worker. Tests that use it are marked `xdist_group("stack")`."""
    if shared_stack.process is None or shared_stack.process.poll() is not None:
        shared_stack.up("--no-gpu-worker")
    return shared_stack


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
            timeout=600,
        )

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
