"""The whole flow: before and after, the files, and the registry."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from known_models import subject_for
from safetensors.torch import load_file
from torch import nn

from proofmark import InputError, evaluate, improve
from proofmark.components.training.leakage import shared_samples
from proofmark.conf.intake import data_of
from proofmark.conf.spec_file import load_spec
from proofmark.conf.training import Materials
from proofmark.tasks.model_registry import registry

pytestmark = pytest.mark.xdist_group("flows")
HALF = {"metric": "accuracy", "level": 0.1, "at_least": 0.5}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The first feature is large and right nine times in ten. The second is always right, and tiny."""
    folder, random = tmp_path_factory.mktemp("improve"), np.random.default_rng(0)
    for name, count in (("train", 400), ("test", 100)):
        y = random.integers(0, 2, count)
        x = np.c_[np.where(random.random(count) < 0.9, 1, -1), np.full(count, 0.05)] * (2 * y - 1)[:, None]
        np.savez(folder / f"{name}.npz", x=np.float32(x), y=y)
    return folder


def spec_of(files, name, train=None, **more):
    section = {"method": "pgd", "eps": 0.1, "epochs": 6, "learning_rate": 0.05, "steps": 2}
    section |= {"architecture": {"method": "mlp", "hidden": 8}, "data": {"path": str(files / "train.npz")}}
    return {
        "name": name,
        "data": {"path": str(files / "test.npz")},
        "attacks": [{"method": "pgd", "eps": 0.1}],
        "train": section | (train or {}),
        **more,
    }


@pytest.fixture(scope="module")
def hardened(files):
    spec = spec_of(files, "hardened", {"method": ["pgd", "trades"]}, requirements=[HALF])
    return improve(spec, files / "hardened")


def worst(contender):
    return next(one for one in contender.figures if one.method == "worst")


def test_each_method_is_compared_with_the_same_architecture_trained_plainly(hardened):
    before, after = hardened.improvement.before, hardened.improvement.after
    assert [one.name for one in (before, *after)] == ["before", "pgd", "trades"]
    assert before.figures[0].value == 1 and worst(before).value < 0.2 and not before.meets
    for one in after:
        gain = next(change for change in one.changes if change.method == "worst")
        assert worst(one).value > 0.8 and gain.better == "second" and gain.paired
        assert (hardened.folder / one.folder / "model.onnx").is_file()
    chosen = next(one for one in after if one.name == hardened.improvement.chosen)
    assert chosen.folder == "." and chosen.figures == [*hardened.baseline, *hardened.measurements]


def test_every_export_is_the_same_function(hardened):
    import mlflow

    x = np.random.default_rng(1).normal(size=(5, 2)).astype(np.float32)
    [expected] = onnxruntime.InferenceSession(hardened.folder / hardened.model_file).run(None, {"input": x})
    program = torch.export.load(hardened.folder / "model.pt2")
    assert np.allclose(program.module()(torch.from_numpy(x)).detach(), expected, atol=1e-4)
    weights = load_file(hardened.folder / "weights.safetensors")
    assert all(torch.equal(value, weights[name]) for name, value in program.state_dict.items())
    served = mlflow.pyfunc.load_model(registry().get_model_version_by_alias("hardened", "robust").source)
    assert np.allclose(next(iter(served.predict(x).values())), expected)


def test_curves_and_status_are_in_mlflow(hardened):
    client, run = registry(), hardened.mlflow_run_id
    for name in ("train/pgd", "train/trades", "train/before"):
        assert [one.step for one in client.get_metric_history(run, f"{name}/loss")] == [1, 2, 3, 4, 5, 6]
    assert client.get_run(run).data.tags["proofmark.training.pgd"] == "done"


def test_the_alias_stays_with_the_last_model_that_met_the_requirements(hardened, files):
    spec = spec_of(
        files, "hardened", {"epochs": 1}, requirements=[HALF | {"at_least": 0.999}], exports="registry"
    )
    spec["model"] = {"path": "models:/hardened@robust"}
    del spec["train"]["architecture"]
    again = improve(spec, files / "again")
    assert not again.passed and again.improvement.registered.aliases == []
    assert again.improvement.before.training is None
    assert worst(again.improvement.before).value == next(
        one.value for one in hardened.measurements if one.method == "worst"
    )
    assert int(registry().get_model_version_by_alias("hardened", "robust").version) == 1
    assert again.improvement.registered.version == "2"


def test_an_onnx_model_can_be_trained_for_proofs(hardened, files):
    spec = spec_of(files, "proved", model={"path": str(hardened.folder)}, requirements=[HALF])
    spec["train"] = {"method": "certified", "eps": 0.1, "epochs": 2, "data": spec["train"]["data"]}
    spec |= {"certificates": [{"method": "interval", "eps": 0.1}], "data": spec["data"] | {"limit": 20}}
    result = improve(spec, files / "proved")
    [proven] = [one for one in result.measurements if one.kind == "certificate"]
    assert proven.value > 0.7 and (result.folder / "model.pt2").is_file()
    assert evaluate(spec | {"model": {"path": str(result.folder)}}).clean == result.clean


def test_the_choice_among_methods(files):
    """`label_smoothing` shares the section's budget without training at it, and has no certificates."""
    train = {"method": ["label_smoothing", "vanilla", "certified"]}
    spec = spec_of(files, "choice", train, exports="onnx", attacks=[])
    del spec["train"]["steps"]
    spec |= {"certificates": [{"method": "interval", "eps": 0.1}], "data": spec["data"] | {"limit": 20}}
    result = improve(spec | {"requirements": [HALF | {"method": "interval", "at_least": 0.99}]})
    assert result.improvement.chosen == "certified" and not result.passed


def test_an_own_architecture_needs_trust_and_python_data_no_files(files, tmp_path):
    (tmp_path / "nets.py").write_text(
        "from torch import nn\ndef net(shape, outputs): return nn.Linear(*shape, outputs)"
    )
    train, test = (tuple(np.load(files / f"{name}.npz").values()) for name in ("train", "test"))
    spec = {"train": {"method": "vanilla", "architecture": f"{tmp_path}/nets.py:net"}, "exports": "onnx"}
    with pytest.raises(InputError, match="trust-code"):
        improve(spec, data=test, train_data=train)
    result = improve(spec, trust_code=True, data=test, train_data=train)
    assert (
        result.clean["accuracy"] > 0.85 and result.improvement.before is result.improvement.registered is None
    )
    assert [one.role for one in result.inputs] == ["plugin"]


def test_test_samples_are_kept_out_of_training(files):
    def opened(*names, **settings):
        spec = load_spec({"data": {"path": [str(files / f"{name}.npz") for name in names], **settings}})
        return data_of(spec, spec.data, None)

    materials = Materials(None, opened("train"), opened("train", limit=100))
    assert materials.to_learn_from.position.tolist() == list(range(100, 400))
    assert Materials(None, opened("train"), opened("train")).tested_on_training_data
    assert shared_samples(opened("train", "test"), opened("test"))[400:].all()
    assert not shared_samples(opened("train"), opened("test")).any()


def test_a_copy_of_a_test_sample_is_a_test_sample():
    x, y = np.random.default_rng(0).random((50, 3)), np.arange(50) % 2
    training, test, other = (
        subject_for(nn.Identity(), *pair).data for pair in ((x, y), (x[30:], y[30:]), (1 - x, y))
    )
    assert Materials(None, training, test).to_learn_from.position.tolist() == list(range(30))
    assert Materials(None, training, training).tested_on_training_data
    one_workbook = [replace(sheet, files=("sheets.xlsx",)) for sheet in (training, other)]
    assert not shared_samples(*one_workbook).any()
