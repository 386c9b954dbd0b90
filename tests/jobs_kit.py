"""A small job of four shards that can be held up mid-run, and runs of it in real processes."""

import json
import multiprocessing
import os
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from running_stack import PATIENCE

STARTS = [0, 12_300, 24_600, 36_900]
"""The first rows of the attack's shards."""

SLOW_IMPORTS = [
    "proofmark.flows.audit",
    "proofmark.conf.forms",  # It imports every method.
    "proofmark.components.perturbations.kernels",
    "mlflow.tracking.client",
    "mlflow.store.tracking.rest_store",
    "numba.np.arraymath",
    "numba.np.linalg",
    "numba.cpython.unicode",
    "onnx2pytorch",
    "pyarrow.parquet",
    "scipy.stats",
]

PLUGIN = '''
import os, resource, time
from pathlib import Path
from proofmark.components.attacks.attack import Attack

class Gated(Attack):
    """Random points. It notes each shard that it begins, and waits before the third while `hold` exists."""

    method: str = "gated"
    gate: str

    def run(self, search):
        gate, start = Path(self.gate), int(search.ledger.batch.position[0])
        with (gate / "begun").open("a") as log:
            print(start, os.getpid(), file=log)
        while start == 24_600 and (gate / "hold").exists():
            time.sleep(0.1)
        if start == 24_600 and (gate / "fill").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        rows = search.open_rows
        search.offer(rows, search.region[rows].random_point(search.generator))
'''


def save_model(path, threshold=0.5):
    """Class 0 where the first of two inputs is above the threshold."""
    values = {"w": [[1, -1], [0, 0]], "b": [-threshold, threshold]}
    weights = [numpy_helper.from_array(np.float32(value), name) for name, value in values.items()]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Gemm", ["x", "w", "b"], ["y"])], "line", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def save_data(path, seed=0, count=49_200):
    x = np.random.default_rng(seed).random((count, 2), np.float32)
    np.savez(path, x=x, y=np.int64(x[:, 0] < 0.5))


class Job:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        save_model(folder / "model.onnx")
        save_data(folder / "data.npz")
        (folder / "gated.py").write_text(PLUGIN)

    def spec(self, **changes):
        return {
            "name": "gated",
            "device": "cpu",
            "plugins": [str(self.folder / "gated.py")],
            "model": {"path": str(self.folder / "model.onnx"), "input_range": [0, 1]},
            "data": {"path": str(self.folder / "data.npz")},
            "attacks": [{"method": "gated", "eps": 0.4, "gate": str(self.folder)}],
            "perturbations": [{"method": "gaussian_noise", "levels": 0.1}],
        } | changes

    def hold(self):
        (self.folder / "hold").touch()

    def release(self):
        (self.folder / "hold").unlink()

    def begun(self):
        """The first row and the process of each shard that was begun."""
        log = self.folder / "begun"
        return (
            [tuple(map(int, line.split())) for line in log.read_text().splitlines()] if log.exists() else []
        )

    def take_starts(self):
        starts = [start for start, _ in self.begun()]
        (self.folder / "begun").unlink(missing_ok=True)
        return starts

    def held_process(self):
        return next((pid for start, pid in self.begun() if start == STARTS[2]), None)


def evidence(folder):
    """What must not depend on where the work ran."""
    result = json.loads((folder / "result.json").read_text())
    examples = {file.name: dict(np.load(file)) for file in sorted(folder.glob("examples/*"))}
    return {
        "figures": [one | {"seconds": None} for one in result["measurements"]],
        "rows": pd.read_parquet(folder / "samples.parquet")
        .drop(columns="seconds", errors="ignore")
        .to_json(),
        "examples": {
            name: {key: one.tobytes() for key, one in each.items()} for name, each in examples.items()
        },
    }


class Started:
    """A flow in a process of its own. It is forked from one that has done the slow imports."""

    def __init__(self, stack, spec, out, flow="evaluate", home=None, **environment):
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload(SLOW_IMPORTS)
        self.out, (self._answers, answer) = Path(out), forks.Pipe()
        environment["PROOFMARK_HOME"] = str(home or stack.home)
        self.process = forks.Process(target=_run, args=(flow, spec, out, environment, answer))
        self.process.start()
        answer.close()

    def outcome(self):
        """The result as JSON, or the error's class and whole message."""
        assert self._answers.poll(PATIENCE)
        outcome = self._answers.recv()
        self.process.join()
        return outcome

    def result(self):
        outcome = self.outcome()
        assert isinstance(outcome, dict), outcome
        return outcome

    def kill(self):
        self.process.kill()
        self.process.join()


def _run(flow, spec, out, environment, answer):
    os.environ.update(environment)
    import proofmark

    try:
        answer.send(getattr(proofmark, flow)(spec, out, True).model_dump(mode="json"))
    except Exception as error:
        answer.send(" ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]))


@cache
def undisturbed(stack):
    """The job's folder from one process, with no fault. Ask for it before a gpu worker is online."""
    job = Job(stack.folder / "undisturbed")
    Started(stack, job.spec(device="auto"), job.folder / "run").result()
    assert job.take_starts() == STARTS
    return job.folder / "run"
