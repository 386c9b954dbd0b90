"""`proofmark up` as a real process, and what tests ask of its servers."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import httpx
import psutil

BIN = Path(sys.executable).parent
FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
PATIENCE = 240
"""The most seconds that a test waits for anything."""

SLEEPER = """
import time
from proofmark.flows.definition import flow
from proofmark.tasks.step import step

@step("sleep")
def sleep():
    print("asleep", flush=True)
    time.sleep(1000)

@flow
def sleeper():
    sleep()
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(found):
    """The first true value of `found()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def still_alive(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            alive += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return alive


def listening(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [one.laddr for one in process.net_connections() if one.status == "LISTEN"]
    return found


def environment_of(home):
    """A user who has set nothing but PROOFMARK_HOME."""
    plain = {
        name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "MLFLOW_"))
    }
    return plain | {"PROOFMARK_HOME": str(home), "PREFECT_PROFILES_PATH": str(home / "profiles.toml")}


class Patient(httpx.HTTPTransport):
    """On a busy machine SQLite may be locked, and Prefect's own client also asks again."""

    def handle_request(self, request):
        while (answer := super().handle_request(request)).status_code == 503:
            answer.close()
            time.sleep(0.5)
        return answer


class Stack:
    def __init__(self, folder):
        self.folder, self.home, self.output = folder, folder / "home", folder / "up.log"
        self.env, self.process = environment_of(self.home), None
        self.connection_file = self.home / "stack" / "connection.json"
        self.ports = ["--port", str(free_port()), "--mlflow-port", str(free_port())]

    def ready(self):
        if self.process is None or self.process.poll() is not None:
            self.up("--no-gpu-worker")
        return self

    def up(self, *options):
        with self.output.open("w") as output:
            command = [BIN / "proofmark", "up", *self.ports, *options]
            self.process = subprocess.Popen(command, env=self.env, stdout=output, stderr=output)
        self.until(lambda: "Ready" in self.output.read_text())
        self.connection = json.loads(self.connection_file.read_text())
        self.login = ("proofmark", self.connection["password"])
        self.api = httpx.Client(
            base_url=f"{self.connection['prefect']}/api", auth=self.login, timeout=120, transport=Patient()
        )

    @property
    def as_own_servers(self):
        """The settings of a user with another home, who names these servers."""
        return environment_of(Path(mkdtemp(dir=self.folder))) | {
            "PREFECT_API_URL": f"{self.connection['prefect']}/api",
            "PREFECT_API_AUTH_STRING": ":".join(self.login),
            "MLFLOW_TRACKING_URI": self.connection["mlflow"],
        }

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(120)

    @property
    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(self.connection["mlflow"])

    def until(self, found):
        """For what asks a server. It fails at once if the stack has stopped."""
        deadline = time.monotonic() + PATIENCE
        while not (value := found()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.output.read_text()
            time.sleep(0.3)
        return value

    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def post(self, path, /, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def start(self, deployment, **parameters):
        """Start `flow/deployment` as its form would, and return the run's id."""
        found = self.get(f"/deployments/name/{deployment}")
        plain = json.loads(json.dumps(parameters, default=str))
        return self.post(f"/deployments/{found['id']}/create_flow_run", parameters=plain)["id"]

    def wait(self, run_id, types=FINAL):
        """The run's state, once it is of one of these types or final."""

        def reached():
            state = self.get(f"/flow_runs/{run_id}")["state"]
            return state["type"] in (*types, *FINAL) and state

        return self.until(reached)

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def online(self, pool):
        workers = self.post(f"/work_pools/{pool}/workers/filter")
        return {one["name"] for one in workers if one["status"] == "ONLINE"}

    @contextmanager
    def worker(self, pool):
        """`proofmark worker` with a home of its own, as on another machine."""
        home, before = Path(mkdtemp(dir=self.folder)), self.online(pool)
        command = [BIN / "proofmark", "worker", pool, "--connection", self.connection_file]
        with (home / "worker.log").open("w") as output:
            process = subprocess.Popen(command, env=environment_of(home), stdout=output, stderr=output)
        try:
            self.until(lambda: self.online(pool) - before or process.poll() is not None)
            assert process.poll() is None, (home / "worker.log").read_text()
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(120)
