"""From the answers in a run form to a spec. No server runs."""

import pytest
from threshold_file import save_grid

from proofmark.components.attacks.attack import Attack
from proofmark.components.errors import InputError
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.plugins import is_users
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.verifier import Verifier
from proofmark.conf.forms import Setting, inputs, with_training_data
from proofmark.conf.spec_file import load_spec
from proofmark.flows import custom
from proofmark.tasks import answers, presets
from proofmark.tasks.answers import Answers


@pytest.fixture
def files(threshold_files, tmp_path, monkeypatch):
    monkeypatch.setattr(answers, "suitable_budgets", presets.suitable_budgets.fn)
    save_grid(tmp_path / "grid.npz")
    return {"model": str(tmp_path / "model.onnx"), "data": str(tmp_path / "grid.npz")}


@pytest.mark.parametrize(
    ("field", "family"),
    [
        ("attacks", Attack),
        ("perturbations", Perturbation),
        ("verifier", Verifier),
        ("architecture", Architecture),
        ("trainers", Trainer),
    ],
)
def test_the_custom_form_offers_every_method(field, family):
    schema = custom.improve.parameters.properties[field]
    built_in = {name for name, method in family.registered().items() if not is_users(method)}
    assert set(schema.get("items", schema)["enum"]) - {"none"} == built_in


def test_choices_and_further_settings_become_the_spec(files):
    settings = {
        "attacks.pgd.steps": "7",
        "train.epochs": "2",
        "train.certified.name": "mine",
        "model.input_range": "[0, 1]",
    }
    chosen = Answers(
        **files,
        attacks=["fgsm", "pgd"],
        budgets="2 / 255, 0.1 0.2",
        verifier="crown",
        trainers=["pgd", "certified"],
        architecture="mlp",
        exports=["onnx"],
        samples=30,
        settings=[Setting(key=key, value=value) for key, value in settings.items()],
    )
    spec = load_spec(chosen.content())
    assert [(one.method, one.eps) for one in spec.attacks] == [
        (name, (2 / 255, 0.1, 0.2)) for name in ("fgsm", "pgd")
    ]
    assert (spec.attacks[1].steps, spec.certificates[0].method, spec.exports) == (7, "crown", ("onnx",))
    assert [(one.label, one.eps, one.epochs) for one in spec.train] == [("pgd", 0.1, 2), ("mine", 0.1, 2)]
    assert (spec.data.split.take, spec.data.sample, spec.model.input_range) == ("test", 30, (0, 1))
    assert (spec.train[0].data.split.take, spec.train[0].data.sample) == ("train", None)


def test_a_registered_models_versions_share_one_name():
    assert {inputs("", f"models:/weld.b{end}", None)["name"] for end in ("@live", "/3")} == {"weld.b"}


def test_budgets_left_open_suit_the_data(files):
    spec = load_spec(Answers(**files, attacks=["pgd"]).content())
    assert spec.attacks[0].eps and list(spec.constraints.budget.values()) == [
        pytest.approx(12**-0.5, abs=0.01)
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": "grid.npz"}, "must be an absolute path"),
        ({"model": "models/weld.onnx"}, "must be an absolute path"),
        ({"budgets": "0,03"}, "decimal points"),
        ({"budgets": "", "norm": "l2"}, "no defaults for the norm l2"),
        ({"settings": [Setting(key="attacks.pdg.steps", value="3")]}, "Did you mean 'pgd'"),
        ({"settings": [Setting(key="attacks.pgd.setps", value="3")]}, "Did you mean 'steps'"),
    ],
)
def test_a_slip_in_the_form_is_named(files, change, message):
    with pytest.raises(InputError, match=message):
        load_spec(Answers(**files | {"attacks": ["pgd"], "budgets": "0.1"} | change).content())


@pytest.mark.parametrize("flow", ["evaluate", "verify", "improve", "audit"])
@pytest.mark.parametrize(("preset", "samples"), [("quick", 50), ("standard", 200), ("thorough", None)])
def test_every_preset_makes_a_spec_for_its_flow(files, flow, preset, samples):
    content = presets.with_preset.fn(inputs("", **files), flow, preset, False)
    spec = load_spec(with_training_data(content, "") if flow == "improve" else content)
    spec.require_work_for(flow)
    assert spec.data.sample == samples
    assert bool(spec.attacks) == (flow != "verify") and bool(spec.certificates) == (
        flow in ("verify", "audit")
    )
