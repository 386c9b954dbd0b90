"""Audits of the threshold model, whose every figure is known."""

import json
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from threshold_file import save_grid, save_threshold

import proofmark
from proofmark.components.assessment.requirements import Judgement
from proofmark.components.attacks.attack import Attack
from proofmark.components.errors import InputError, SoundnessError
from proofmark.components.reporting.junit import write_junit
from proofmark.components.reporting.result import Result
from proofmark.components.reporting.stored import read_spec
from proofmark.conf.home import home
from proofmark.conf.spec_file import load_spec, save_spec
from proofmark.tasks.audit import keep_suite, outcome
from proofmark.tasks.baselines import AuditHistory

on_stack = pytest.mark.xdist_group("stack")


@pytest.fixture
def spec(threshold_files, tmp_path, request):
    save_grid(tmp_path / "grid.npz")
    return threshold_files | {
        "name": request.node.name,
        "device": "cpu",
        "data": {"path": str(tmp_path / "grid.npz")},
        "attacks": [{"method": "fgsm", "eps": 0.05}],
    }


def verdicts(result):
    return {one.requirement: one.verdict for one in result.requirements}


def last_state(stack, result):
    run_id = stack.mlflow.get_run(result.mlflow_run_id).data.tags["prefect.flow_run_id"]
    state = stack.get(f"/flow_runs/{run_id}")["state"]
    return state["type"], state["name"]


def events(stack, name):
    chosen = {"resource": {"id": [f"proofmark.audit.{name}"]}, "order": "ASC"}
    return stack.post("/events/filter", filter=chosen)["events"]


@on_stack
def test_slow_decay_behind_an_alias_is_caught_against_the_pinned_baseline(beside_stack, spec, tmp_path):
    """Each version loses 4 more of 400 samples, which alone is noise (p = 0.125)."""
    stack, mlflow = beside_stack, beside_stack.mlflow
    mlflow.create_registered_model("decaying")
    store = mlflow.create_experiment("versions")
    spec |= {"model": {"path": "models:/decaying@live", "input_range": [0, 1]}}

    def audit_of(threshold, **options):
        save_threshold(tmp_path / "model.onnx", threshold)
        run = mlflow.create_run(store).info
        mlflow.log_artifact(run.run_id, tmp_path / "model.onnx", "model")
        version = mlflow.create_model_version("decaying", f"{run.artifact_uri}/model", run.run_id)
        mlflow.set_registered_model_alias("decaying", "live", version.version)
        return proofmark.audit(spec, **options)

    first, noise, decayed = audit_of(0.5), audit_of(0.51), audit_of(0.53)
    assert [one.clean["accuracy"] for one in (first, noise, decayed)] == [1, 0.99, 0.97]
    assert first.audit.pinned and first.audit.baseline is None
    assert noise.passed and not noise.audit.pinned and noise.audit.changed == ["model"]
    assert decayed.audit.baseline == noise.audit.baseline == first.mlflow_run_id
    (regression,) = decayed.audit.regressions
    assert (regression.method, regression.p_value) == ("clean", pytest.approx(2 / 2**12))
    assert regression.paired and not decayed.passed
    assert last_state(stack, noise) == ("COMPLETED", "Completed")
    assert last_state(stack, decayed) == ("FAILED", "Regressed")
    assert ElementTree.parse(decayed.folder / "junit.xml").find("testsuite").get("failures") == "1"

    moved = proofmark.audit(spec, rebaseline=True)
    assert moved.passed and moved.audit.regressions
    assert AuditHistory(spec["name"]).baseline() == moved.mlflow_run_id

    sent = stack.until(lambda: len(found := events(stack, spec["name"])) == 4 and found)
    assert [one["event"].rpartition(".")[2] for one in sent] == ["passed", "passed", "failed", "passed"]
    assert sent[2]["payload"]["changed"] == ["model"]
    experiment = mlflow.get_experiment_by_name(spec["name"]).experiment_id
    (trend,) = mlflow.search_runs([experiment], "attributes.run_name = 'trend'")
    history = mlflow.get_metric_history(trend.info.run_id, "clean/accuracy")
    assert [(one.step, one.value) for one in history] == [(1, 1), (2, 0.99), (3, 0.97), (4, 0.97)]


def test_one_folder_holds_both_sides_and_nothing_is_dropped_unnoticed(spec, cli, tmp_path):
    save_grid(tmp_path / "grid.npz", 40)
    full = spec | {
        "certificates": [{"method": "interval", "eps": 0.05}],
        "properties": [{"vnnlib": str(tmp_path / "holds.vnnlib")}],
        "requirements": [{"level": 0.05, "at_least": 0.7}, {"method": "interval", "at_least": 0.7}],
    }
    unmet = proofmark.audit(
        full | {"requirements": [{"method": "interval", "at_least": 0.99}]}, rebaseline=True
    )
    assert not unmet.audit.pinned and outcome(unmet)[0] == "Unmet"

    first = proofmark.audit(full)
    assert {(one.method, one.value) for one in first.measurements} == {
        ("fgsm", 0.9),
        ("worst", 0.9),
        ("interval", 0.9),
    }
    assert list(verdicts(first).values()) == ["meets"] * 3 and first.audit.pinned

    save_grid(tmp_path / "grid.npz", 60)
    weaker = proofmark.audit(spec | {"attacks": [{"method": "fgsm", "eps": 0.05, "target": 0}]})
    assert weaker.audit.changed == ["data", "spec"] and not weaker.audit.regressions
    assert not any(one.paired for one in weaker.audit.differences)
    lost = " ".join(name for one in weaker.audit.not_compared for name in one.figures)
    assert all(word in lost for word in ("fgsm", "worst", "interval", "holds.vnnlib"))
    assert weaker.verdict == "undetermined"

    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    assert "not the MLflow run of a finished audit" in cli("baseline", "spec.yaml", "--run", "0" * 32).stderr
    for run in (weaker.mlflow_run_id, first.mlflow_run_id):
        assert cli("baseline", "spec.yaml", "--run", run).stdout == f"{run}\n"
    (next(home().glob(f"artifacts/**/{first.mlflow_run_id}/artifacts")) / "samples.parquet").unlink()
    assert verdicts(proofmark.audit(spec)) == {"comparable with the baseline": "undetermined"}


def test_the_verifiers_counterexamples_count_in_the_worst_case(spec, tmp_path, monkeypatch):
    """The attack is made to find nothing. The true accuracy within 0.05 is 0.9, and within 0.1 it is 0.8."""
    monkeypatch.setattr(Attack.named("fgsm"), "run", lambda *_: None)
    save_grid(tmp_path / "grid.npz", 40)
    result = proofmark.audit(
        spec
        | {
            "attacks": [{"method": "fgsm", "eps": [0.01, 0.05, 0.1]}],
            "certificates": [{"method": "auto", "eps": [0.05, 0.1]}],
            "requirements": [{"level": 0.1, "at_least": 0.91}],
            "dossier": {"vnnlib_files": 0},
        }
    )
    values = {
        name: [one.value for one in result.measurements if one.method == name] for name in ("fgsm", "worst")
    }
    assert values == {"fgsm": [1, 1, 1], "worst": [1, 0.9, 0.8]} and result.verdict == "does not meet"


@on_stack
def test_a_sample_both_proven_and_broken_fails_the_audit(beside_stack, spec, monkeypatch, tmp_path):
    from proofmark.flows import audit as flow

    def unsound(*arguments):
        conditions = prove(*arguments)
        conditions[-1].columns["correct"] = np.ones(len(conditions[-1].rows), bool)
        return conditions

    save_grid(tmp_path / "grid.npz", 20)
    prove = flow.prove
    monkeypatch.setattr(flow, "prove", unsound)
    with pytest.raises(SoundnessError):
        proofmark.audit(spec | {"certificates": [{"method": "interval", "eps": 0.05}]})
    assert (
        beside_stack.until(lambda: events(beside_stack, spec["name"]))[0]["event"] == "proofmark.audit.failed"
    )


@on_stack
def test_ci_gets_exit_code_1_and_a_junit_file_from_its_own_servers(
    beside_stack, spec, command, cli, tmp_path
):
    earlier = proofmark.evaluate(spec, tmp_path / "release")
    save_threshold(tmp_path / "model.onnx", 0.6)
    (tmp_path / "spec.yaml").write_text(json.dumps(spec | {"audit": {"baseline": "release"}}))
    done = command("audit", "spec.yaml", "--junit", "ci/audit.xml", env=beside_stack.as_own_servers)
    assert (done.returncode, done.stderr) == (1, "")
    assert earlier.mlflow_run_id in done.stdout and "The model changed" in done.stdout
    failed = ElementTree.parse(tmp_path / "ci" / "audit.xml").findall(".//testcase[failure]")
    assert "no worse than the baseline (clean accuracy)" in [one.get("name") for one in failed]

    named = {"name": {"any_": ["audit spec", f"audit {spec['name'][:80]}"]}}
    names = {one["name"].partition(":")[0] for one in beside_stack.post("/task_runs/filter", flow_runs=named)}
    assert names >= {"data preparation", "format check", "method selection", "attack sweep"}

    assert cli("audit", "gone.yaml", "--junit", "ci/audit.xml").returncode == 2
    assert "gone.yaml" in ElementTree.parse(tmp_path / "ci" / "audit.xml").find(".//error").get("message")


def test_a_spec_without_methods_keeps_the_suite_that_the_baseline_chose(threshold_files, tmp_path):
    chosen = threshold_files | {
        "data": threshold_files["data"] | {"sample": 4},
        "attacks": [{"eps": 0.3}],
        "perturbations": [{"method": "gaussian_noise", "levels": 0.2}],
        "constraints": {"budget": {"0": 0.25}},
    }
    save_spec(load_spec(chosen), tmp_path / "spec.yaml")
    run = SimpleNamespace(spec=load_spec(threshold_files))
    for kind, expected in (("certificate", threshold_files), ("attack", chosen)):
        result = SimpleNamespace(measurements=[SimpleNamespace(kind=kind)])
        keep_suite(run, SimpleNamespace(spec=read_spec(tmp_path), result=result))
        assert run.spec == load_spec(expected)


def test_a_lost_baselines_reason_holds_no_login(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("No answer from https://me:p@ss@mlflow.example/api")

    monkeypatch.setattr(
        "proofmark.tasks.baselines.connect", lambda: SimpleNamespace(download_artifacts=refuse)
    )
    with pytest.raises(InputError, match=r"from https://mlflow\.example/api"):
        AuditHistory("weld").download("1", tmp_path / "baseline")


def test_junit_keeps_any_name_as_text_and_fails_what_is_undetermined(tmp_path):
    judged = [
        Judgement(requirement="<a\x00&>", verdict=one, reason="]]>") for one in ("meets", "undetermined")
    ]
    write_junit(Result(flow="audit", name='"\x1b', mlflow_run_id="", requirements=judged), tmp_path / "j.xml")
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert suite.find("testcase[failure]").get("name") == "<a\ufffd&>"
