"""The cpu and gpu pools, with two real workers that share no folder. Neither has a GPU."""

import json
from contextlib import suppress

import psutil
import pytest
import torch
from jobs_kit import STARTS, Job, Started, evidence, undisturbed

pytestmark = [
    pytest.mark.xdist_group("stack"),
    pytest.mark.skipif(torch.cuda.is_available(), reason="is about workers without a GPU"),
]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path / "job")


def children_of(stack, parent):
    return stack.post("/flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [parent]}})


def newest_child(stack):
    return stack.post(
        "/flow_runs/filter", flows={"name": {"any_": ["jobs"]}}, sort="EXPECTED_START_TIME_DESC"
    )[0]


def start_on_cpu_pool(stack, job, out):
    (file := job.folder / "spec.yaml").write_text(json.dumps(job.spec(device="auto")))
    return stack.start("evaluate/evaluate", spec=file, out=out, trust_code=True)


def test_without_a_gpu_worker_auto_says_so_and_cuda_fails(stack, job, tmp_path):
    result = json.loads((undisturbed(stack) / "result.json").read_text())
    assert "No gpu worker is online. The work for a GPU ran on the CPU." in result["warnings"]
    message = Started(stack, job.spec(device="cuda"), tmp_path / "cuda").outcome()
    assert (
        message.startswith("InputError: The spec asks for device: cuda") and "proofmark worker gpu" in message
    )


@pytest.fixture(scope="module")
def worker(shared_stack):
    undisturbed(shared_stack.ready())
    with shared_stack.worker("gpu") as process:
        yield process


def test_a_cancelled_run_stops_its_child_and_a_whole_one_equals_a_local_run(stack, worker, job, tmp_path):
    job.hold()
    parent = start_on_cpu_pool(stack, job, tmp_path / "run")
    held = stack.until(job.held_process)
    assert worker.pid in [one.pid for one in psutil.Process(held).parents()]
    stack.post(f"/flow_runs/{parent}/set_state", state={"type": "CANCELLING"})
    (child,) = children_of(stack, parent)
    assert child["name"] == "evaluate gated on gpu"
    assert stack.wait(parent)["type"] == stack.wait(child["id"])["type"] == "CANCELLED"
    stack.until(lambda: not psutil.pid_exists(held))
    job.release()

    result = Started(stack, job.spec(device="auto"), tmp_path / "run").result()
    assert evidence(tmp_path / "run") == evidence(undisturbed(stack))
    assert "The gpu worker has no GPU, so its work ran on its CPU." in result["warnings"]
    tags = stack.mlflow.get_run(result["mlflow_run_id"]).data.tags
    assert tags["proofmark.jobs.gpu pool"] == tags["proofmark.jobs.here"] == "4"  # The attack; the noise.

    stored = stack.mlflow.search_runs([stack.mlflow.get_experiment_by_name("proofmark-jobs").experiment_id])
    digests = [one.data.tags["sha256"] for one in stored]  # No order is left.
    assert len(set(digests)) == len(digests) >= 3

    of_run = {"flow_run_id": {"any_": [tags["prefect.flow_run_id"]]}}
    artifacts = stack.post("/artifacts/filter", artifacts=of_run)
    assert {one["description"]: one["data"] for one in artifacts}["gated linf"] == 100
    (summary,) = [one["data"] for one in artifacts if one["type"] == "markdown"]
    assert f"/runs/{result['mlflow_run_id']}/artifacts/report.html)" in summary
    assert stack.get(f"/flow_runs/{tags['prefect.flow_run_id']}")["name"] == "evaluate gated"


def test_a_child_stops_when_its_parent_is_killed(stack, worker, job, tmp_path):
    job.hold()
    run = Started(stack, job.spec(device="auto", scale={"silence": 10}), tmp_path / "run")
    held = stack.until(job.held_process)
    run.kill()
    assert stack.wait(newest_child(stack)["id"])["type"] == "CANCELLED"
    stack.until(lambda: not psutil.pid_exists(held))


def test_a_parent_gives_up_a_killed_worker_and_keeps_its_results(stack, worker, job, tmp_path):
    job.hold()
    run = Started(stack, job.spec(device="auto", scale={"silence": 10}), tmp_path / "run")
    stack.until(job.held_process)
    for process in [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    message = run.outcome()
    assert message.startswith("Outage: Nothing was heard of the gpu worker") and "is kept" in message
    assert stack.wait(newest_child(stack)["id"])["type"] == "CRASHED"
    job.release()
    job.take_starts()
    # Prefect may still list the worker as online. The queued child is then withdrawn.
    result = Started(stack, job.spec(device="auto", scale={"wait": 1}), tmp_path / "run").result()
    assert job.take_starts() == STARTS[2:] and "ran on the CPU" in result["warnings"][0]
    assert newest_child(stack)["state_type"] in ("CRASHED", "CANCELLED")
