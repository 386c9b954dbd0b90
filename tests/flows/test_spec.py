"""Specs as people write them."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_models import subject_for, total

from proofmark import InputError
from proofmark.components.settings import format_level
from proofmark.conf.spec import Spec
from proofmark.conf.spec_file import load_spec, save_spec
from proofmark.conf.suite import with_default_suite

FULL = """\
model: {path: model.onnx, normalize: {mean: [0.5], std: [0.25]}}
data: {path: test.npz, limit: 200}
attacks:
  - {method: PGD, norm: Linf, eps: [2/255, 1/255], steps: 7}
  - {eps: 1e-2}
  - {method: "art:HopSkipJump", parameters: {max_iter: 3}}
perturbations:
  - {method: gaussian_noise, levels: [0.04]}
certificates:
  - {method: auto, eps: [2/255]}
properties:
train: {method: pgd, architecture: convnet, data: {path: train.npz}, eps: 0.1}
requirements:
  - {metric: accuracy, method: pgd, level: 2/255, at_least: 0.5, basis: risk file 4.2}
  - {level: 0.00392, at_least: 0.6}
"""


@pytest.fixture
def read(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "audit.yaml").write_bytes(text.encode(encoding))
        return load_spec(tmp_path / "audit.yaml")

    return load


def test_a_spec_is_resolved_and_saved_whole(read, tmp_path):
    spec = read(FULL)
    assert (spec.name, spec.model.path) == ("audit", tmp_path / "model.onnx")
    assert spec.train[0].data.path == (tmp_path / "train.npz",)
    assert [attack.method for attack in spec.attacks] == ["pgd", "strong", "art:HopSkipJump"]
    assert (spec.attacks[0].eps, spec.attacks[0].steps) == ((1 / 255, 2 / 255), 7)
    (tmp_path / "elsewhere").mkdir()
    save_spec(spec, tmp_path / "elsewhere" / "spec.yaml")
    assert load_spec(tmp_path / "elsewhere" / "spec.yaml") == spec


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows(read, encoding):
    assert read(FULL.replace("\n", "\r\n"), encoding) == read(FULL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("atacks: []", "unknown key 'atacks'. Did you mean 'attacks'"),
        ("attacks: [{method: pdg, eps: 1}]", "unknown attack 'pdg'. Did you mean 'pgd'"),
        ("attacks: [{epsilon: 1}]", "Did you mean 'eps'"),
        ("perturbations: [blur]", "Did you mean 'defocus_blur' or 'gaussian_blur'"),
        ("model: a.onnx", "as in {path: a.onnx}"),
        ("attacks: [{method: pgd}]", r"attacks\[0\].eps: this key is required"),
        ("attacks: [{method: pgd, eps: [-0.1]}]", "greater than or equal to 0"),
        ("attacks: [{method: pgd, eps: [.nan]}]", r"attacks\[0\].eps"),
        ("attacks: [{method: pgd, eps: [1/0]}]", "not a number"),
        ("attacks: [{method: pgd, eps: 1, steps: 0}]", "greater than 0"),
        ("attacks: [{method: 'pgd:fast', eps: 1}]", "unknown attack 'pgd:fast'"),
        ("attacks: [{method: 'art:DPatch'}]", "object detectors"),
        ("attacks: {method: pgd}", "expected a list"),
        ("train: {method: pgd, data: {path: a.npz}}", "train.eps: this key is required"),
        ("requirements: [{method: pgd, at_least: 0.5}]", "matches nothing"),
        ("attacks: [{eps: 0.1}]\nrequirements: [{level: 0.2, at_least: 0.5}]", "matches nothing"),
        ("requirements: [{at_least: 90}]", "0.9"),
        ("requirements: [{metric: accuracy}]", "at_least"),
        ("trust_code: true", "unknown key 'trust_code'"),
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("model: [", "not valid YAML"),
        ("- a", "not a spec"),
        ("a: " + "[" * 5000, "not valid YAML"),
        ("a: &a [*a, *a, *a]", "expands to more than"),
        ("# " + "x" * 2**20, "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_spec_names_its_fault(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_schema_takes_a_good_spec_and_refuses_a_misspelt_one(read):
    schema = Spec.model_json_schema()
    jsonschema.validate(read(FULL).model_dump(mode="json", exclude_none=True), schema)
    jsonschema.validate({"attacks": [{"method": "pgd", "eps": "2/255"}]}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"attacks": [{"method": "fgsm", "eps": [0.1], "steps": 3}]}, schema)


@given(st.integers(0, 255).map(lambda steps: steps / 255) | st.floats(1e-6, 1e6))
def test_a_printed_level_reads_back(level):
    assert load_spec({"attacks": [{"eps": format_level(level)}]}).attacks[0].eps[0] == pytest.approx(
        level, 1e-5
    )


def test_the_default_suite_freezes_no_sparse_or_constant_column():
    x = np.random.default_rng(0).random((2000, 3)) * [1, 0, 0]
    x[3::50, 1] = 5
    spec = with_default_suite(load_spec({}), subject_for(total, x, input_range=None))
    assert list(spec.constraints.budget.values()) == pytest.approx([x[:, 0].std(), 0.7, 1], rel=0.01)


def test_the_published_schema_names_every_key_and_built_in_method():
    """Refresh it with `proofmark schema > docs/spec.schema.json`."""
    published = (Path(__file__).parents[2] / "docs" / "spec.schema.json").read_text()
    printed = subprocess.check_output([Path(sys.executable).with_name("proofmark"), "schema"], text=True)
    ours, theirs = (
        {name: set(part.get("properties", ())) for name, part in (schema["$defs"] | {"Spec": schema}).items()}
        for schema in map(json.loads, (printed, published))
    )
    assert ours == theirs
