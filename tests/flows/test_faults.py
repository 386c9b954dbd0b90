"""Kills, changed files, a lost MLflow, a full disk and crowds, against real processes."""

import os
import signal
import subprocess

import httpx
import psutil
import pytest
from jobs_kit import STARTS, Job, Started, evidence, save_model, undisturbed, until
from running_stack import BIN, free_port

pytestmark = pytest.mark.xdist_group("stack")


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path / "job")


@pytest.fixture
def expected(stack):
    return undisturbed(stack)


def kept(stack):
    return set((stack.home / "unfinished").glob("*/*.zip"))


def kill_midway(stack, job, out, **changes):
    job.hold()
    run = Started(stack, job.spec(**changes), out)
    until(job.held_process)
    run.kill()
    job.release()
    assert job.take_starts() == STARTS[:3] and not out.exists()


def test_a_killed_run_is_closed_and_only_its_unfinished_shards_are_redone(stack, job, expected, tmp_path):
    before = kept(stack)
    kill_midway(stack, job, tmp_path / "run", name="killed")
    assert len(kept(stack) - before) == 2
    result = Started(stack, job.spec(name="killed"), tmp_path / "run").result()
    assert job.take_starts() == STARTS[2:]
    assert evidence(tmp_path / "run") == expected
    assert kept(stack) == before and not list(tmp_path.glob(".run.unfinished*"))

    experiment = stack.mlflow.get_run(result["mlflow_run_id"]).info.experiment_id
    again, killed = stack.mlflow.search_runs([experiment])
    assert (again.info.status, killed.info.status) == ("FINISHED", "KILLED")
    assert stack.wait(killed.data.tags["prefect.flow_run_id"])["type"] == "CRASHED"


def test_no_shard_outlives_a_change_of_the_model(stack, job, expected, tmp_path):
    kill_midway(stack, job, tmp_path / "run")
    save_model(job.folder / "model.onnx", threshold=0.6)
    Started(stack, job.spec(), tmp_path / "run").result()
    assert job.take_starts() == STARTS and evidence(tmp_path / "run") != expected


def test_a_full_disk_keeps_the_finished_shards(stack, job, expected, tmp_path):
    (job.folder / "fill").touch()
    message = Started(stack, job.spec(), tmp_path / "run").outcome()
    assert message.startswith("Outage: The disk is full") and "Free space" in message and "is kept" in message
    (job.folder / "fill").unlink()
    job.take_starts()
    Started(stack, job.spec(), tmp_path / "run").result()
    assert job.take_starts() == STARTS[2:] and evidence(tmp_path / "run") == expected


def test_eight_runs_at_once_each_get_their_own_result(stack, job, expected, tmp_path):
    before = kept(stack)
    specs = [job.spec(name="crowd", seed=number % 2) for number in range(8)]
    runs = [Started(stack, spec, tmp_path / f"run{number}") for number, spec in enumerate(specs)]
    ids = {run.result()["mlflow_run_id"] for run in runs}
    found = [evidence(run.out) for run in runs]
    assert found[::2] == [expected] * 4 and found[1::2] == [found[1]] * 4 and found[1] != expected
    assert [stack.mlflow.get_run(one).info.status for one in ids] == ["FINISHED"] * 8
    assert kept(stack) == before


def test_a_run_outlives_mlflow_and_the_next_one_uploads_it(stack, job, expected, tmp_path):
    from mlflow import MlflowClient

    store, address = f"sqlite:///{tmp_path}/own.db", f"http://127.0.0.1:{(port := free_port())}"
    options = ["--no-serve-artifacts", "--default-artifact-root", (tmp_path / "artifacts").as_uri()]
    server = subprocess.Popen(
        [
            BIN / "mlflow",
            "server",
            "--backend-store-uri",
            store,
            "--port",
            str(port),
            "--workers",
            "1",
            *options,
        ],
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        until(lambda: answers(f"{address}/health"))
        job.hold()
        run = Started(
            stack,
            job.spec(),
            tmp_path / "run",
            MLFLOW_TRACKING_URI=address,
            MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
        )
        until(job.held_process)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    job.release()
    message = run.outcome()
    assert message.startswith(f"Outage: The run is complete in {run.out}") and "uploads it" in message
    assert evidence(run.out) == expected

    quick = job.spec(name="next", attacks=[], perturbations=[])
    Started(stack, quick, tmp_path / "next", MLFLOW_TRACKING_URI=store).result()
    client = MlflowClient(store)
    (late,) = client.search_runs([client.get_experiment_by_name("gated").experiment_id])
    assert late.info.status == "FINISHED" and late.data.params["attacks.0.method"] == "gated"
    assert "gated/linf/0.4/accuracy" in late.data.metrics
    assert "report.html" in {one.path for one in client.list_artifacts(late.info.run_id)}


def answers(url):
    try:
        return httpx.get(url).is_success
    except httpx.HTTPError:
        return False


def test_dask_gives_the_same_result_although_a_worker_is_killed(stack, job, expected, tmp_path):
    job.hold()
    run = Started(stack, job.spec(scale={"workers": 2}), tmp_path / "run")
    held = until(job.held_process)
    family = [psutil.Process(run.process.pid), *psutil.Process(run.process.pid).children(recursive=True)]
    listening = [one for each in family for one in each.net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip for one in listening} == {"127.0.0.1"}
    assert held != run.process.pid
    os.kill(held, signal.SIGKILL)
    job.release()
    result = run.result()
    assert evidence(run.out) == expected and job.take_starts().count(STARTS[2]) == 2
    tags = stack.mlflow.get_run(result["mlflow_run_id"]).data.tags
    assert tags["proofmark.jobs.Dask"] == "8" and "proofmark.jobs.here" not in tags
    tasks = {"flow_runs": {"id": {"any_": [tags["prefect.flow_run_id"]]}}}
    until(
        lambda: (
            "gated linf, samples 1 to 3075"
            in {one["name"] for one in stack.post("/task_runs/filter", **tasks)}
        )
    )


def test_an_existing_cluster_verifies_as_one_process_does(stack, threshold_files, tmp_path):
    from distributed import LocalCluster

    spec = threshold_files | {
        "device": "cpu",
        "certificates": [{"method": "crown", "eps": [0.1, 0.25], "dominance": True}],
        "properties": [
            {"method": "crown", "vnnlib": str(tmp_path / f"{name}.vnnlib")} for name in ("holds", "fails")
        ],
    }
    alone = Started(stack, spec, tmp_path / "alone", "verify").result()
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(
        n_workers=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
    ) as cluster:
        scale = {"scale": {"address": cluster.scheduler_address}}
        shared = Started(stack, spec | scale, tmp_path / "shared", "verify").result()
    assert evidence(tmp_path / "shared") == evidence(tmp_path / "alone")
    for key in ("result", "region", "counterexample"):
        assert [one[key] for one in shared["properties"]] == [one[key] for one in alone["properties"]]
    assert stack.mlflow.get_run(shared["mlflow_run_id"]).data.tags["proofmark.jobs.Dask"] == "7"
