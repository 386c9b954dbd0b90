"""A key changes with whatever decides a result, and an order is the same job on another machine."""

import os
import sys
import tarfile
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from jobs_kit import Job, save_data, save_model
from known_models import Function, total
from PIL import Image

from proofmark.components.errors import InputError
from proofmark.components.plugins import trusting
from proofmark.components.reporting.result import Result
from proofmark.components.shards.joining import join
from proofmark.conf.jobs import code
from proofmark.conf.jobs.job import Desk
from proofmark.conf.jobs.order import Order, Plan
from proofmark.conf.jobs.origins import Origins
from proofmark.conf.jobs.shelf import Shelf
from proofmark.conf.jobs.sweeps import AttackShard, CertificateShard
from proofmark.conf.jobs.workspace import KEPT_DAYS, Workspace, abandoned
from proofmark.conf.scale import ScaleSettings
from proofmark.conf.spec_file import load_spec
from proofmark.tasks.display import summary
from proofmark.tasks.intake import check_format, load_model, prepare_data
from proofmark.tasks.on_dask import Cluster
from proofmark.tasks.run import Run


@pytest.fixture
def job(tmp_path):
    made = Job(tmp_path / "job")
    save_data(made.folder / "data.npz", count=20)
    with trusting(True):
        yield made


def opened(content, model=None, data=None):
    """The steps that begin a flow, without Prefect."""
    origins, spec = Origins(), load_spec(content)
    run = Run(spec, Result(flow="evaluate", name="", mlflow_run_id=""), None, None, None, origins)
    source = load_model.fn(run, False, model)
    subject = check_format.fn(run, source, prepare_data.fn(run, spec.data, source, data))
    shards = AttackShard.of(spec.attacks[0], subject, False)

    def plan():
        return Plan.of(origins, spec, spec.device, {"subject": subject}, shards)

    return SimpleNamespace(spec=spec, subject=subject, shard=shards[0], plan=plan, record=run.record_inputs)


def key(content):
    return opened(content).plan().tickets[0].key


def test_a_key_follows_every_setting_that_matters_and_no_other(job, monkeypatch):
    monkeypatch.setattr(code, "_users_files", list)
    first, spec = key(job.spec()), job.spec()
    np.save(job.folder / "mask.npy", np.array([1, 0]))
    changes = [
        {"seed": 1},
        {"device": "auto"},
        {"metrics": ["auroc"]},
        {"constraints": {"frozen": [1]}},
        {"constraints": {"mask": job.folder / "mask.npy"}},
        {"data": spec["data"] | {"limit": 19}},
        {"model": spec["model"] | {"normalize": {"mean": 0.1}}},
        {"attacks": [spec["attacks"][0] | {"eps": 0.3}]},
    ]
    assert len({first, *(key(job.spec(**change)) for change in changes)}) == 1 + len(changes)
    (job.folder / "elsewhere").mkdir()
    save_model(job.folder / "elsewhere" / "model.onnx")
    for change in (
        {"name": "other", "scale": {"workers": 3}, "perturbations": [], "requirements": [{"at_least": 0.5}]},
        {"model": spec["model"] | {"path": job.folder / "elsewhere" / "model.onnx"}},
    ):
        assert key(job.spec(**change)) == first


def test_a_key_follows_the_content_of_files_and_code(job, monkeypatch):
    monkeypatch.setattr(code, "_users_files", list)
    spec = job.spec(constraints={"mask": job.folder / "mask.npy"})
    np.save(job.folder / "mask.npy", np.array([1, 0]))
    plugin, model = job.folder / "gated.py", job.folder / "model.onnx"
    keys, times = [key(spec)], model.stat()
    for change in (
        lambda: (save_model(model, 0.6), os.utime(model, ns=(times.st_atime_ns, times.st_mtime_ns))),
        lambda: save_data(job.folder / "data.npz", seed=1, count=20),
        lambda: np.save(job.folder / "mask.npy", np.array([0, 1])),
        lambda: plugin.write_text(plugin.read_text().replace("0.1", "0.2")),
        lambda: monkeypatch.setattr(code, "_OURS", "another release"),
        lambda: monkeypatch.setattr(code, "_LIBRARIES", ["torch-99.dist-info"]),
    ):
        change()
        keys.append(key(spec))
    assert len(set(keys)) == len(keys) and key(spec) == keys[-1]


def test_a_table_that_a_job_names_brings_its_images(tmp_path):
    files, origins = [tmp_path / "table.csv", tmp_path / "0.png"], Origins()
    for file in files:
        file.touch()
    spec = load_spec({"data": {"path": files[0]}})
    origins.add_data(SimpleNamespace(files=files, unread=frozenset()), spec, spec.data, time.time_ns())
    (bundle,) = origins.named_in({"target": files[0]}, [])
    assert list(bundle.files) == files and not list(origins.named_in({"target": files[0]}, [bundle]))


def test_a_helper_that_changed_under_the_process_gives_no_key_twice(job, monkeypatch):
    (job.folder / "a_plugins_helper.py").write_text("STRENGTH = 1")
    monkeypatch.syspath_prepend(job.folder)
    __import__("a_plugins_helper")
    try:
        assert key(job.spec()) != key(job.spec())
    finally:
        del sys.modules["a_plugins_helper"]


def test_objects_from_python_and_a_plugin_edited_mid_run_have_no_key(job):
    assert opened(job.spec(), model=Function(total)).plan() is None
    assert opened(job.spec(), data=(np.zeros((3, 2), np.float32), np.arange(3) % 2)).plan() is None
    run = opened(job.spec())
    time.sleep(0.02)  # A file's times are coarse.
    (job.folder / "gated.py").write_text("")
    run.record("plugin", [job.folder / "gated.py"])  # A flow hashes it for its result before any job does.
    assert run.plan() is None


def unpacked(plan, root):
    for number, bundle in enumerate(plan.sent):
        bundle.pack(archive := root.with_name(f"{number}.tar"))
        with tarfile.open(archive) as tar:
            tar.extractall(root / bundle.folder.relative_to("/"), filter="data")
    return Order.model_validate_json(plan.order("cpu", "").model_dump_json())


def test_an_order_is_the_same_job_where_only_its_bundles_exist(job, tmp_path):
    for number in range(20):  # Enough to share one hash.
        (folder := job.folder / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8([[250 - 12 * number, number]])).save(folder / f"{number}.png")
    (gate := tmp_path / "gate").mkdir()
    attacks = [{"method": "gated", "eps": 0.4, "gate": str(gate)}]
    run = opened(job.spec(data={"path": job.folder / "images", "channels": 1}, attacks=attacks))
    (here,) = run.shard.run(Desk(run.spec, {"subject": run.subject}, None), None)
    plan, root = run.plan(), tmp_path / "worker"
    order = unpacked(plan, root)
    job.folder.rename(tmp_path / "out of reach")
    desk = order.desk(root, None)
    (there,) = plan.tickets[0].job(root).run(desk, None)
    assert there.rows.equals(here.rows) and len(there.rows) == 20

    with pytest.raises(InputError, match="another version of Proofmark"):
        order.model_copy(update={"code": "other"}).desk(root, None)
    save_model(next(root.rglob("model.onnx")), 0.7)
    with pytest.raises(InputError, match="found another model"):
        order.desk(root, None)


def test_a_worker_needs_its_own_trust_and_its_own_gpu(tmp_path):
    job, root = Job(tmp_path / "job"), tmp_path / "worker"
    with trusting(True):
        order = unpacked(opened(job.spec()).plan(), root)
        if not torch.cuda.is_available():
            with pytest.raises(InputError, match="device: cuda, but torch finds no GPU"):
                order.model_copy(update={"device": "cuda"}).desk(root, None)
    with pytest.raises(InputError, match="--trust-code"):
        order.desk(root, None)


def test_smoothing_suits_a_gpu_and_a_small_proof_does_not(job):
    questions = [
        {"method": "smoothing", "eps": 0.1, "sigma": 0.1, "draws": 200},
        {"method": "crown", "eps": 0.1},
    ]
    run = opened(job.spec(certificates=questions))
    desk, domain = (
        Desk(run.spec, {"subject": run.subject}, None),
        run.spec.constraints.domain(run.subject.data),
    )
    for question, suits in zip(run.spec.certificates, (True, False), strict=True):
        shards = CertificateShard.of(question, run.subject)
        assert len(shards) == 20 and shards[0].suits_gpu(desk) == suits
        joined = join(one.from_files(one.to_files(one.run(desk, None))) for one in shards)
        for part, whole in zip(joined, question.certify(run.subject, domain), strict=True):
            assert (part.alpha, part.notes) == (whole.alpha, whole.notes)
            columns = whole.rows.columns.drop("seconds", errors="ignore")
            pd.testing.assert_frame_equal(part.rows[columns], whole.rows[columns], atol=1e-6)


def test_a_spec_alone_cannot_choose_a_scheduler():
    cluster = Cluster(ScaleSettings(address="tcp://127.0.0.1:0"))
    with closing(cluster), pytest.raises(InputError, match="DASK_SCHEDULER_ADDRESS"):
        assert cluster.runner


def test_work_passes_from_an_ended_run_to_one_other_and_expires(tmp_path, monkeypatch):
    monkeypatch.setenv("PROOFMARK_HOME", str(tmp_path))
    first = Workspace()
    first.write("a.zip", b"cut short")
    first.write("b.zip", b"")
    meanwhile = Workspace()
    assert not meanwhile.place("a.zip").exists()
    first.close()
    second, third = Workspace(), Workspace()
    assert second.place("a.zip").read_bytes() == b"cut short" and not third.place("a.zip").exists()
    assert not Shelf(second).has("a")
    second.clear()
    for one in (meanwhile, second, third):
        one.close()
    assert abandoned() == [first.folder]
    os.utime(first.folder / "b.zip", (0, time.time() - 86400 * (KEPT_DAYS + 1)))
    assert not abandoned() and not list((tmp_path / "unfinished").iterdir())


def test_users_text_stays_text_in_the_summary():
    name = "![x](http://example.org/x.png)\n# <b>|"
    page = summary(Result(flow="evaluate", name=name, mlflow_run_id="1", warnings=[name]), "1", {})
    assert page.count(r"\!\[x\](http\://example.org/x.png) \# \<b\>\|") == 2
