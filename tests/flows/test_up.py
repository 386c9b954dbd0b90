"""`proofmark up` and what runs on it, as real processes. The last test stops the stack."""

import json
import signal
import sqlite3
import stat
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import mkdtemp

import httpx
import pytest
from prefect.settings import temporary_settings
from running_stack import SLEEPER, listening, still_alive, until
from typer.testing import CliRunner

from proofmark.cli import app
from proofmark.components.errors import InputError
from proofmark.conf.stack import running_stack
from proofmark.deployments import janitor
from proofmark.deployments.catalogue import DEAD_RUNS
from proofmark.deployments.stack import lasting_server
from proofmark.tasks.servers import local_store, tracking_uri

pytestmark = pytest.mark.xdist_group("stack")


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def deploy_sleeper(stack, folder):
    (folder / "sleeper.py").write_text(SLEEPER)
    like = stack.get("/deployments/name/evaluate/evaluate")
    shared = {key: like[key] for key in ("flow_id", "tags", "work_pool_name", "job_variables")}
    stack.post("/deployments/", name="sleeper", path=str(folder), entrypoint="sleeper.py:sleeper", **shared)


def test_it_serves_loopback_only_and_keeps_its_password(beside_stack):
    stack, password = beside_stack, beside_stack.connection["password"]
    assert {one.ip for one in listening(stack.processes())} == {"127.0.0.1"}

    found = stack.get("/deployments/name/evaluate/evaluate")
    start = f"{stack.connection['prefect']}/api/deployments/{found['id']}/create_flow_run"
    foreign = {"Origin": "http://elsewhere.example"}
    assert httpx.post(start, json={}, headers=foreign).status_code == 401
    asked = httpx.options(start, headers=foreign | {"Access-Control-Request-Method": "POST"})
    assert "access-control-allow-origin" not in asked.headers
    create = f"{stack.connection['mlflow']}/api/2.0/mlflow/experiments/create"
    assert httpx.post(create, json={"name": "foreign"}, headers=foreign).status_code == 403

    for file in (stack.connection_file, stack.home / "stack" / "login"):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    public = [file.read_text() for file in (stack.output, *stack.home.glob("stack/*.log"))]
    assert password not in " ".join([*public, *(word for one in stack.processes() for word in one.cmdline())])


def test_a_second_start_only_says_where_it_is(beside_stack, tmp_path, monkeypatch):
    said = invoke("up")
    assert "already running" in said and beside_stack.connection["prefect"] in said
    monkeypatch.setenv("PROOFMARK_HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"already in use.*--port"):
        invoke("up", *beside_stack.ports)


def test_deploy_restores_what_a_server_of_ones_own_lacks(stack, tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    assert (root / "prefect.yaml").samefile(root / "deployments" / "prefect.yaml")
    assert stack.get("/work_pools/gpu")["concurrency_limit"] == 1
    lost = stack.get("/deployments/name/verify/verify")["id"]
    stack.api.delete(f"/deployments/{lost}").raise_for_status()
    monkeypatch.setenv("PROOFMARK_HOME", str(tmp_path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with temporary_settings(
        {"api.url": f"{stack.connection['prefect']}/api", "api.auth_string": ":".join(stack.login)}
    ):
        assert invoke("deploy", "--gpu-limit", 2) == f"Deployed to {stack.connection['prefect']}/api\n"
    flows = ("evaluate", "verify", "improve", "audit")
    names = {one["name"] for one in stack.post("/deployments/filter")}
    assert names >= {"gpu", *flows, *(f"{flow}-custom" for flow in flows)}
    assert stack.get("/work_pools/gpu")["concurrency_limit"] == 2


def test_the_users_own_store_wins(beside_stack, monkeypatch):
    assert tracking_uri() == beside_stack.connection["mlflow"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///own.db")
    assert tracking_uri() == "sqlite:///own.db"


def test_schedules_are_added_run_and_removed(beside_stack, threshold_files, tmp_path):
    spec, other = tmp_path / "weld.yaml", tmp_path / "other.yaml"
    for file in (spec, other):
        attacks = [{"method": "fgsm", "eps": 0.1}]
        file.write_text(
            json.dumps(threshold_files | {"name": "a/<weld>", "device": "cpu", "attacks": attacks})
        )
    for cron in ("0 3 1 * *", "0 3 1 * *", "30 4 2 * *"):
        invoke("schedule", spec, "--cron", cron, "--timezone", "Europe/Paris")
    assert sorted(invoke("schedule", "--list").splitlines()) == [
        f'a__weld_  "{cron}" Europe/Paris  {spec}' for cron in ("0 3 1 * *", "30 4 2 * *")
    ]
    ours = {"tags": {"all_": ["scheduled"]}}
    run = beside_stack.until(lambda: beside_stack.post("/flow_runs/filter", deployments=ours))[0]
    assert (run["parameters"]["spec"], run["work_pool_name"]) == (str(spec), "cpu")
    due = {"type": "SCHEDULED", "state_details": {"scheduled_time": datetime.now(UTC).isoformat()}}
    beside_stack.post(f"/flow_runs/{run['id']}/set_state", state=due, force=True)
    state = beside_stack.wait(run["id"])
    assert state["type"] == "COMPLETED" and "now the baseline" in state["message"], state["message"]
    pinned = beside_stack.mlflow.get_run(invoke("baseline", spec).strip()).data
    assert (pinned.tags["prefect.flow_run_id"], pinned.metrics["fgsm/linf/0.1/accuracy"]) == (run["id"], 0.6)

    for arguments, message in [
        ((other, "--cron", "0 3 * * *"), "share one baseline"),
        ((spec, "--cron", "nightly"), "not a cron schedule"),
        (("--remove", "weld"), "not scheduled"),
    ]:
        with pytest.raises(InputError, match=message):
            invoke("schedule", *arguments)
    spec.write_text("name: renamed")
    invoke("schedule", spec, "--cron", "0 3 1 * *")
    invoke("schedule", "--remove", spec)
    assert invoke("schedule", "--list") == "No audit is scheduled.\n"


def test_nothing_stays_running_when_a_flow_and_its_worker_are_killed(beside_stack, tmp_path, monkeypatch):
    """The flow leaves no note on this machine, as if it ran on another. The automation's wait is cut to 10 s."""
    stack = beside_stack
    deploy_sleeper(stack, tmp_path)
    (automation,) = stack.post("/automations/filter", automations={"name": {"any_": [DEAD_RUNS.name]}})

    def wait_for(seconds):
        content = {key: automation[key] for key in ("name", "trigger", "actions")}
        content["trigger"] = content["trigger"] | {"within": seconds}
        stack.api.put(f"/automations/{automation['id']}", json=content).raise_for_status()

    wait_for(10)
    try:
        run = stack.start("evaluate/sleeper")
        tracked = stack.mlflow.create_run("0", tags={"prefect.flow_run_id": run}).info.run_id
        running = {
            "flow_runs": {"id": {"any_": [run]}},
            "task_runs": {"state": {"type": {"any_": ["RUNNING"]}}},
        }
        stack.until(lambda: stack.post("/task_runs/filter", **running))
        worker = next(one for one in stack.processes() if "worker" in one.cmdline())
        for process in (worker, *worker.children(recursive=True)):
            process.kill()
        state = stack.wait(run)
    finally:
        wait_for(automation["trigger"]["within"])
    assert (state["type"], state["message"]) == ("CRASHED", DEAD_RUNS.actions[0].message)
    monkeypatch.setattr(janitor, "GRACE", timedelta())
    with lasting_server():  # `up` does the same, but only every ten seconds.
        janitor.tidy_prefect()
        janitor.tidy_mlflow()
    assert not stack.post("/task_runs/filter", **running)
    assert stack.mlflow.get_run(tracked).info.status == "KILLED"
    assert "cpu worker stopped, and was started again" in stack.output.read_text()


def test_it_survives_sigkill_and_comes_back_with_logins(beside_stack, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    def log_file(client, experiment):
        run_id = client.create_run(experiment).info.run_id
        client.log_text(run_id, "kept", "note.txt")
        return run_id

    def read_file(client, run_id):
        return Path(client.download_artifacts(run_id, "note.txt", mkdtemp(dir=tmp_path))).read_text()

    stack, processes = beside_stack, beside_stack.processes()
    served = stack.mlflow.create_experiment("made with the server")
    stack.process.kill()
    stack.process.wait()
    until(lambda: not still_alive(processes))
    assert running_stack() is None and tracking_uri() == local_store()
    with pytest.raises(InputError, match="No Prefect server is running"):
        invoke("schedule", "--list")
    offline = MlflowClient(tracking_uri())
    alone = offline.create_experiment("made without it", (stack.home / "artifacts").as_uri())
    written = [log_file(offline, experiment) for experiment in (served, alone)]

    stack.up("--host", "127.0.0.1", "--no-gpu-worker")
    search = f"{stack.connection['mlflow']}/api/2.0/mlflow/experiments/search?max_results=1"
    assert (httpx.get(search).status_code, httpx.get(search, auth=stack.login).status_code) == (401, 200)
    assert httpx.post(f"{stack.connection['prefect']}/api/flow_runs/filter").status_code == 401
    for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, "")
    online = MlflowClient(tracking_uri())
    assert [read_file(online, run_id) for run_id in (*written, log_file(online, alone))] == ["kept"] * 3

    deploy_sleeper(stack, tmp_path)
    run = stack.start("evaluate/sleeper")
    stack.wait(run, ["RUNNING"])
    processes = stack.processes()
    assert stack.stop() == 0 and not still_alive(processes) and not stack.connection_file.exists()
    with closing(sqlite3.connect(stack.home / "prefect" / "prefect.db")) as records:
        assert records.execute("SELECT state_type FROM flow_run WHERE id = ?", [run]).fetchall() == [
            ("CRASHED",)
        ]
