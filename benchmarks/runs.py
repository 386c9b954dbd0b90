"""Whole runs: how soon the command answers, what a small run costs, and what ten times the data costs.

    python benchmarks/runs.py start
    python benchmarks/runs.py fixed
    python benchmarks/runs.py sizes [--subjects vit table] [--flows evaluate] [--through cli python deployment]

The models and data are those of subjects.py. `--keep FOLDER` saves making them again. It needs Linux.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from time import perf_counter, sleep

import httpx

COMMAND = Path(sys.executable).with_name("proofmark")
SMALL = {"wide_mlp": 200, "deep_mlp": 500, "vit": 40, "images_224": 10, "classes_100": 200, "table": 100_000}
UNPROVABLE = ("vit", "images_224")
EMPTY_FLOW = "import proofmark.flows.evaluate, mlflow, prefect\nprefect.flow(lambda: None)()"
# The first call pays for the imports, as a notebook's does once.
FROM_PYTHON = """
import sys, time, proofmark
flow = getattr(proofmark, sys.argv[1])
flow(sys.argv[2])
started = time.perf_counter()
flow(sys.argv[3])
print(time.perf_counter() - started)
"""


@dataclass
class Bench:
    scratch: Path
    subjects: Path
    server: dict[str, str] = field(default_factory=dict)
    """Proofmark would find its servers without this, but a plain Prefect flow would not."""

    @property
    def environment(self) -> dict[str, str]:
        plain = {
            key: value for key, value in os.environ.items() if not key.startswith(("PREFECT_", "MLFLOW_"))
        }
        return plain | self.server | {"PROOFMARK_HOME": str(self.scratch / "home")}

    def timed(self, *command: object, code: int = 0) -> tuple[float, float, str]:
        """Wall seconds, the peak MB of the largest process, and the output."""
        log, started = self.scratch / "output", perf_counter()
        with log.open("w") as output:
            process = subprocess.Popen(map(str, command), env=self.environment, stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) != code:
            sys.exit(log.read_text())
        return perf_counter() - started, usage.ru_maxrss / 1024, log.read_text()

    def best(self, repeats: int, *command: object, code: int = 0) -> float:
        return min(self.timed(*command, code=code)[0] for _ in range(repeats))

    def spec(self, subject: str, count: int, flow: str) -> Path:
        # In a process of its own, since a child's peak memory starts at its parent's.
        made = self.timed(
            sys.executable, Path(__file__).with_name("subjects.py"), self.subjects, subject, count
        )
        inputs = json.loads(made[2].splitlines()[-1])
        attacks = [{"method": "pgd", "eps": "1/255", "steps": 10}]
        work = {
            "evaluate": {"attacks": attacks, "perturbations": [{"method": "gaussian_noise", "levels": 0.04}]},
            "verify": {
                "data": inputs["data"] | {"limit": max(20, count // 10)},
                "certificates": [{"method": "crown", "eps": 1e-4}],
            },
            "improve": {
                "data": inputs["data"] | {"limit": 10},
                "attacks": attacks,
                "train": {"method": "pgd", "eps": "1/255", "epochs": 1, "steps": 3, "data": inputs["data"]},
            },
        }
        file = Path(mkdtemp(dir=self.scratch), f"{subject}.yaml")
        file.write_text(json.dumps(inputs | {"device": "cpu"} | work[flow]))
        return file

    @contextmanager
    def servers(self) -> Iterator[httpx.Client]:
        """`proofmark up`, and a client for Prefect's API."""
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            ports = ["--port", str(one.getsockname()[1]), "--mlflow-port", str(other.getsockname()[1])]
        command, file = (
            [COMMAND, "up", "--no-gpu-worker", *ports],
            self.scratch / "home/stack/connection.json",
        )
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL) as process:
            try:
                while not file.exists():
                    assert process.poll() is None, "proofmark up stopped"
                    sleep(0.2)
                found = json.loads(file.read_text())
                api, login = f"{found['prefect']}/api", ("proofmark", found["password"])
                self.server = {"PREFECT_API_URL": api, "PREFECT_API_AUTH_STRING": ":".join(login)}
                yield httpx.Client(base_url=api, auth=login, timeout=60)
            finally:
                process.send_signal(signal.SIGINT)


def deployed(api: httpx.Client, flow: str, spec: Path) -> float:
    """Seconds from the request to the final state, with the worker's wait and start."""
    deployment, started = api.get(f"/deployments/name/{flow}/{flow}").json()["id"], perf_counter()
    run = api.post(
        f"/deployments/{deployment}/create_flow_run", json={"parameters": {"spec": str(spec)}}
    ).json()
    while run["state_type"] in ("SCHEDULED", "PENDING", "RUNNING"):
        sleep(0.25)
        run = api.get(f"/flow_runs/{run['id']}").json()
    assert run["state_type"] == "COMPLETED", run["state"]["message"]
    return perf_counter() - started


def start(bench: Bench, _: argparse.Namespace) -> None:
    spec = bench.scratch / "misspelt.yaml"
    spec.write_text("perturbations: [fog]\nattacks: [{method: pgd, eps: 0.1, setps: 3}]")
    torch = bench.best(3, sys.executable, "-c", "import torch")
    print(f"import torch: {torch:.2f} s")
    for name, arguments, code in (("--help", ["--help"], 0), ("a misspelt spec", ["evaluate", spec], 2)):
        seconds = bench.best(3, COMMAND, *arguments, code=code)
        print(f"{name}: {seconds:.2f} s, {seconds / torch:.2f} of it")


def fixed(bench: Bench, options: argparse.Namespace) -> None:
    specs = {flow: bench.spec("deep_mlp", 20, flow) for flow in options.flows}

    def compare(case: str) -> None:
        empty = bench.best(2, sys.executable, "-c", EMPTY_FLOW)
        print(f"{case}: an empty flow and our imports {empty:.1f} s")
        for flow, spec in specs.items():
            seconds = bench.best(2, COMMAND, flow, spec)
            print(f"{case}: {flow} {seconds:.1f} s, {seconds / empty:.2f}x", flush=True)

    compare("No servers")
    with bench.servers():
        compare("With servers")


def sizes(bench: Bench, options: argparse.Namespace) -> None:
    print("| Subject | Flow | Through | Small | Ten times | Time | Peak, small | Ten times | Memory |")
    with bench.servers() as api:
        for subject in options.subjects:
            for flow in (one for one in options.flows if one != "verify" or subject not in UNPROVABLE):
                specs = [bench.spec(subject, SMALL[subject] * factor, flow) for factor in (1, 10)]
                for way in options.through:
                    if way == "cli":
                        runs = [bench.timed(COMMAND, flow, spec)[:2] for spec in specs]
                    elif way == "python":
                        calls = [
                            bench.timed(sys.executable, "-c", FROM_PYTHON, flow, specs[0], one)
                            for one in specs
                        ]
                        runs = [(float(output.splitlines()[-1]), peak) for _, peak, output in calls]
                    else:
                        runs = [(deployed(api, flow, spec), 0.0) for spec in specs]
                    (small, low), (large, high) = runs
                    times = f"{small:.1f} s | {large:.1f} s | {large / small:.1f}x"
                    peaks = f"{low:.0f} MB | {high:.0f} MB | {high / low:.2f}x" if low else " | | "
                    print(f"| {subject} | {flow} | {way} | {times} | {peaks} |", flush=True)


def main() -> None:
    works = {work.__name__: work for work in (start, fixed, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    parser.add_argument("--subjects", nargs="+", choices=SMALL, default=list(SMALL))
    parser.add_argument("--flows", nargs="+", default=["evaluate", "verify", "improve"])
    parser.add_argument("--through", nargs="+", default=["cli"])
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        works[options.work](Bench(Path(scratch), options.keep or Path(scratch, "subjects")), options)


if __name__ == "__main__":
    main()
