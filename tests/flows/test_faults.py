"""Kills, changed files, a lost MLflow, a full disk and crowds, against real processes."""

import os
import signal

import psutil
import pytest
from filelock import FileLock
from jobs_kit import STARTS, Job, Started, evidence, save_data, save_model, undisturbed
from running_stack import listening, still_alive, until

import proofmark
from proofmark.deployments.servers import answers

pytestmark = pytest.mark.xdist_group("stack")


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path / "job")


@pytest.fixture
def expected(stack):
    return evidence(undisturbed(stack))


def kept(stack):
    return set((stack.home / "unfinished").glob("*/*.zip"))


def test_finished_shards_outlast_a_full_disk_and_a_kill_but_not_a_change_of_the_model(
    stack, job, expected, tmp_path
):
    before, out, spec = kept(stack), tmp_path / "run", job.spec(name="killed")

    def starts_before_a_kill():
        job.hold()
        run = Started(stack, spec, out)
        until(job.held_process)
        run.kill()
        job.release()
        return job.take_starts()

    save_model(job.folder / "model.onnx", threshold=0.6)
    (job.folder / "fill").touch()
    message = Started(stack, spec, out).outcome()
    assert message.startswith("Outage: The disk is full") and "Free space" in message and "is kept" in message
    (job.folder / "fill").unlink()
    assert job.take_starts() == STARTS[:3]
    assert starts_before_a_kill() == [STARTS[2]]

    save_model(job.folder / "model.onnx")
    assert starts_before_a_kill() == STARTS[:3] and not out.exists()
    assert len(kept(stack) - before) == 4  # Two of each model.

    result = Started(stack, spec, out).result()
    assert job.take_starts() == STARTS[2:] and evidence(out) == expected
    assert len(kept(stack) - before) == 2 and not list(tmp_path.glob(".run.unfinished*"))

    experiment = stack.mlflow.get_run(result["mlflow_run_id"]).info.experiment_id
    runs = stack.mlflow.search_runs([experiment])
    assert [one.info.status for one in runs] == ["FINISHED", "KILLED", "KILLED", "FAILED"]
    assert stack.wait(runs[1].data.tags["prefect.flow_run_id"])["type"] == "CRASHED"


def test_eight_runs_at_once_each_get_their_own_result(stack, job, tmp_path):
    before = kept(stack)
    save_data(job.folder / "data.npz", count=100)
    specs = [job.spec(name="crowd", seed=number % 2, perturbations=[]) for number in range(8)]
    runs = [Started(stack, spec, tmp_path / f"run{number}") for number, spec in enumerate(specs)]
    ids = {run.result()["mlflow_run_id"] for run in runs}
    found = [evidence(run.out) for run in runs]
    assert found == found[:2] * 4 and found[0] != found[1] and job.take_starts() == [0] * 8
    assert [stack.mlflow.get_run(one).info.status for one in ids] == ["FINISHED"] * 8
    assert kept(stack) == before


def test_a_run_outlives_mlflow_and_is_uploaded_once_it_is_back(stack, job, expected, tmp_path):
    job.hold()
    run = Started(stack, job.spec(name="late"), tmp_path / "run", MLFLOW_HTTP_REQUEST_MAX_RETRIES="0")
    until(job.held_process)
    server = next(one for one in psutil.Process(stack.process.pid).children() if "mlflow" in one.cmdline())
    # `up` would start the server again at once. It is paused while it holds no lock that the run needs.
    with FileLock(stack.home / "unfinished.lock"), FileLock(stack.home / "mlflow.lock"):
        stack.process.send_signal(signal.SIGSTOP)
        until(lambda: psutil.Process(stack.process.pid).status() == psutil.STATUS_STOPPED)
    try:
        processes = [server, *server.children(recursive=True)]
        os.killpg(server.pid, signal.SIGKILL)
        until(lambda: not still_alive(processes))
        job.release()
        message = run.outcome()
    finally:
        stack.process.send_signal(signal.SIGCONT)
        stack.until(lambda: answers(stack.connection["mlflow"]))
    assert message.startswith(f"Outage: The run is complete in {run.out}") and "uploads it" in message
    assert evidence(run.out) == expected

    client, finished = stack.mlflow, "attributes.status = 'FINISHED'"
    experiment = client.get_experiment_by_name("late").experiment_id
    (late,) = stack.until(lambda: client.search_runs([experiment], finished))
    assert late.data.params["attacks.0.method"] == "gated" and "gated/linf/0.4/accuracy" in late.data.metrics
    assert "report.html" in {one.path for one in client.list_artifacts(late.info.run_id)}


def test_dask_gives_the_same_result_although_a_worker_is_killed(stack, job, expected, tmp_path):
    job.hold()
    run = Started(stack, job.spec(scale={"workers": 2}), tmp_path / "run")
    held = until(job.held_process)
    family = [psutil.Process(run.process.pid), *psutil.Process(run.process.pid).children(recursive=True)]
    assert {one.ip for one in listening(family)} == {"127.0.0.1"}
    assert held != run.process.pid
    os.kill(held, signal.SIGKILL)
    job.release()
    result = run.result()
    assert evidence(run.out) == expected and job.take_starts().count(STARTS[2]) == 2
    tags = stack.mlflow.get_run(result["mlflow_run_id"]).data.tags
    assert tags["proofmark.jobs.Dask"] == "8" and "proofmark.jobs.here" not in tags
    tasks = {"flow_runs": {"id": {"any_": [tags["prefect.flow_run_id"]]}}}
    stack.until(
        lambda: (
            "gated linf, samples 1 to 12300"
            in {one["name"] for one in stack.post("/task_runs/filter", **tasks)}
        )
    )


def test_an_existing_cluster_verifies_as_one_process_does(beside_stack, threshold_files, tmp_path):
    from distributed import LocalCluster

    stack = beside_stack
    spec = threshold_files | {
        "device": "cpu",
        "certificates": [{"method": "crown", "eps": [0.1, 0.25], "dominance": True}],
        "properties": [
            {"method": "crown", "vnnlib": str(tmp_path / f"{name}.vnnlib")} for name in ("holds", "fails")
        ],
    }
    alone = proofmark.verify(spec, tmp_path / "alone").model_dump(mode="json")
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
