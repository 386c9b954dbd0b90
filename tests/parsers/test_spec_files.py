"""A spec file is refused in one short message, or gives a spec that survives being saved."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parsers.mutations import ENCODINGS, mutated

from proofmark.components.errors import InputError
from proofmark.conf.spec_file import load_spec, save_spec

GOOD = """\
name: audit
seed: 3
model: {path: m.onnx, input_range: [0, 1], normalize: {mean: [0.5], std: [0.25]}}
data: &data {path: test.npz, limit: 200, groups: [site]}
constraints: {budget: {age: 2}, frozen: [sex]}
attacks:
  - {method: pgd, norm: linf, eps: [2/255, 1/255], steps: 7}
perturbations:
  - {method: gaussian_noise, levels: [0.04]}
certificates:
  - {method: smoothing, sigma: 0.5, eps: 0.1, draws: 1000}
properties:
  - {vnnlib: p.vnnlib, timeout: 5}
train: {method: pgd, architecture: convnet, data: {<<: *data, path: train.npz}, eps: 0.1}
dossier: {must_hold: {p: "(> Y_0 (* 2 Y_1))"}, declared: {eps: 1/255}}
requirements:
  - {metric: accuracy, method: pgd, level: 2/255, at_least: 0.5, basis: 2024-05-01}
"""
WORDS = ["~", "~nobody/x", "true", ".nan", ".inf", "[]", "{}", "[[1]]", "*data", "? ", "---", "=", '"\\0"']
WORDS += ['"\\ud800"', "!!int ", "!!bool ", "!!binary ", "!!set ", "!x ", "%YAML 1.1\n---\n", "x" * 5000]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "spec.yaml"

    def read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding, "replace"))
        spec = load_spec(path)
        save_spec(spec, path)
        assert load_spec(path) == spec
        return spec

    return read


@given(mutated(GOOD, WORDS), st.sampled_from(ENCODINGS))
def test_a_damaged_spec_is_refused_or_survives_saving(read, text, encoding):
    try:
        read(text, encoding)
    except InputError as error:
        assert len(str(error).encode()) < 2000


def test_merges_are_followed_and_a_date_stays_text(read):
    spec = read(GOOD)
    assert (spec.train[0].data.limit, spec.requirements[0].basis) == (200, "2024-05-01")


def test_odd_names_stay_as_they_are_meant(read):
    spec = read('{"name": "\\ud83d\\ude00", "model": {"path": "~old/m.onnx"}}')
    assert (spec.name, spec.model.path.parts[-2:]) == ("\U0001f600", ("~old", "m.onnx"))


def doubling(first, later):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {later.format(n)}\n" for n in range(18))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (doubling("{k: 1}", "{{<<: [*a{0}, *a{0}]}}"), "20 levels deep"),
        (doubling("[x]", "[[[*a{0}]]]"), "20 levels deep"),
        (f"name: &a {'x' * 20_000}\nplugins: [{'*a, ' * 600}]", "expands to more than"),
        ("? [a]\n: 1", "line 1.*a key must be"),
        ("name: !!binary aGk=", "line 1.*tag"),
        ("seed: !!int ''", "not valid YAML"),
        ("%YAML 1.7\n---\nseed: 1", "not valid YAML"),
        ("seed: 1\n---\nseed: 2", "line 2"),
        ("attacks: [{eps: 1e308}]", "eps"),
        ("attacks: [{eps: 1/1e999}]", "eps"),
        ("attacks: [{method: pgd, eps: 1, steps: true}]", "steps"),
        ("model: {path: a/" + "b" * 300 + "}", "model.path: .*too long"),
        ('name: "\\ud800"', "not valid YAML"),
        ("%YAML 1.1\n---\nseed: 1" + ":59" * 200, "too long"),
        ("a: " + "[" * 50, "20 levels deep"),
        ("requirements: [&r {at_least: 0}" + ", *r" * 1000 + "]", "at most 1000"),
        ("attacks: [&a {eps: [1, 2, 3]}" + ", *a" * 400 + "]", "2,000 conditions"),
        ("? " + "x" * 9000 + "\n: 1", "unknown key"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_spec_names_its_fault(read, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(text)
    assert len(str(refusal.value)) < 1600
