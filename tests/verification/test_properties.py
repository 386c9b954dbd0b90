"""What goes wrong for people who check VNN-LIB properties. The model says class 0 above 0.5."""

import gzip
import subprocess
import sys

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from verification.networks import (
    METHODS,
    SUM,
    THRESHOLD,
    Graph,
    bounds_text,
    dense,
    network,
    random_dense,
    threshold,
)

from proofmark.components.errors import InputError, Unsupported
from proofmark.components.verification.methods.crown import Crown
from proofmark.components.verification.questions import Certificate, Property
from proofmark.components.verification.records import PropertyRecord
from proofmark.components.verification.task import Task
from proofmark.components.verification.verifier import Verifier
from proofmark.components.verification.vnnlib import read_vnnlib

WRONG = "(assert (<= Y_0 Y_1))"
SAFE, UNSAFE = bounds_text(0.6, 0.8), bounds_text(0.4, 0.8)


def said(record, words):
    return any(words in line for line in record.run_log)


@pytest.mark.parametrize("method", METHODS)
def test_v1_the_file_describes_the_bad_outcome(check, method):
    holds, violated = (check(THRESHOLD, region + WRONG, method) for region in (SAFE, UNSAFE))
    assert (holds.result, holds.verifier.answer, holds.counterexample.input) == ("proven", "unsat", None)
    assert (violated.result, violated.verifier.answer) == ("falsified", "sat")
    assert 0.4 <= violated.counterexample.input[0] <= 0.5
    assert violated.counterexample.violation_confirmed
    assert not said(violated, "centre")
    inverted = check(THRESHOLD, SAFE + "(assert (>= Y_0 Y_1))", method)
    assert inverted.result == "falsified"
    assert said(inverted, "even the centre")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (bounds_text(0.8, 0.6) + WRONG, "line 5: .*vacuous"),
        ("(assert (< X_0 0.4))(assert (>= X_0 0.4))" + WRONG, "line 4: .*vacuous"),
        (SAFE + "(assert (>= Y_0 1))\n(assert (<= Y_0 0))", "line 7: .*vacuous"),
        (SAFE + "(assert (< Y_0 Y_1))(assert (<= Y_1 2))(assert (>= Y_0 2))", "line 6: .*vacuous"),
        (SAFE + "(assert (>= Y_0 X_0))(assert (<= Y_0 0.5))", "line 6: .*vacuous"),
        (SAFE + WRONG + "(check-sat)\n(assert (>= X_0 0.7))", "line 7: nothing may be asserted"),
        (SAFE + "(set-logic QF_LRA (assert (<= Y_0 0)))" + WRONG, "line 6: expected"),
        (SAFE + "(assert (<= Y_0 (/ 1 0)))", "line 6: it divides by zero"),
        (SAFE + "(assert (<= Y_0 (/ 2)))", "line 6: expected"),
        (SAFE + "(assert (<= (* 1e-330 Y_0) -1e-323))", "line 6: .*too close to zero"),
        (SAFE, "vacuous.*nothing about the outputs"),
        ("(assert (>= X_0 0.6))" + WRONG, "line 1: X_0 has no upper bound"),
        (SAFE + "(assert (<= Y_2 Y_0))", "line 6: 'Y_2' is neither"),
        (SAFE + "(declare-const Y_2 Real)(assert (<= Y_2 Y_0))", "malformed.*Y_2"),
        (SAFE + "(declare-const X_1 Real)(assert (= X_1 0))" + WRONG, "2 inputs"),
        (SAFE + "(declare-const X_5 Real)" + WRONG, "X_1 is not declared"),
        (SAFE + "(assert (<= Y_0 Y_1)", "line 6: .*never closed"),
        (SAFE + WRONG + ")", "line 6: .*outside"),
        (SAFE + "(assert (<= (* Y_0 Y_1) 0))", "line 6: only linear"),
        (SAFE + "(assert (<= Y_0 nan))", "line 6: 'nan'"),
        (SAFE + "(assert (<= Y_0 1e999))", "line 6: .*too large"),
        (SAFE + "(assert (xor (<= Y_0 0) (<= Y_1 0)))", "line 6: expected"),
        (SAFE + "(assert (<= Y_0 0) (<= Y_1 0))", "line 6: expected"),
        (SAFE + "(assert " + "(and " * 70 + "(<= Y_0 0)" + ")" * 71, "line 6: .*64 deep"),
        (SAFE + "(assert (or (<= Y_0 0) (<= Y_1 0)))" * 17, "line 6: .*100,000 cases"),
    ],
)
def test_v2_a_vacuous_or_malformed_file_is_no_proof(check, body, message):
    with pytest.raises(InputError, match=message):
        check(THRESHOLD, body)


@pytest.mark.parametrize("method", METHODS)
def test_v2_a_point_is_a_valid_box(check, method):
    record = check(THRESHOLD, bounds_text(0.4, 0.4) + WRONG, method)
    assert record.result == "falsified"
    assert record.counterexample.input == [float(np.float32(0.4))]
    assert record.counterexample.rounded_inputs == [0]
    assert check(THRESHOLD, bounds_text(0.6, 0.6) + WRONG, method).result == "proven"


@pytest.mark.parametrize(
    "body",
    [
        lambda g: g.Gemm(g.Div(g.Sub(g.x, 0.5), 0.25), [[1.0, -1.0]], [0.0, 0.0]),
        lambda g: threshold(g, g.Clip(g.x, 0.0, 1.0)),
        lambda g: g.Softmax(threshold(g, g.x)),
        lambda g: g.LogSoftmax(threshold(g, g.x)),
        lambda g: g.Sigmoid(threshold(g, g.x)),
        lambda g: g.Squeeze(threshold(g, g.x), [0]),
        lambda g: threshold(g, g.Reshape(g.x, g.Gather(g.Shape(g.x), [0, 1]))),
    ],
)
def test_v3_ordinary_wrappers_keep_the_verdicts(check, body):
    g = Graph(1, 1)
    model = g.model(body(g))
    assert [check(model, region + WRONG).result for region in (SAFE, UNSAFE)] == ["proven", "falsified"]


def test_a_threshold_on_a_probability(check):
    g = Graph(1, 1)
    model = g.model(g.Softmax(threshold(g, g.x)))  # Y_0 is 0.5498 at 0.6.
    results = [check(model, SAFE + f"(assert (<= Y_0 {level}))").result for level in (0.549, 0.551)]
    assert results == ["proven", "falsified"]


def test_v4_a_timeout_is_undetermined(check):
    model, body = (
        random_dense(0, (40, 60, 60, 60, 1)),
        bounds_text([-1] * 40, [1] * 40) + "(assert (>= Y_0 9))",
    )
    for method in ("auto", "input_split", "beta_crown", "star", "mip"):
        record = check(model, body, method, 40, 1, timeout=0.05)
        assert (record.result, record.verifier.answer) == ("undetermined", "timeout")


@pytest.mark.parametrize(
    "prove",
    [
        lambda self, task: None,
        lambda self, task: "unsat",
        lambda self, task: task.refute(torch.tensor([[torch.nan]]), "stub"),
        lambda self, task: task.refute(torch.tensor([[torch.inf]]), "stub"),
    ],
)
def test_v4_silence_and_nan_prove_nothing(check, monkeypatch, prove):
    monkeypatch.setattr(Crown, "prove", prove)
    assert check(THRESHOLD, SAFE + WRONG, "crown").result == "undetermined"


@pytest.mark.parametrize("method", METHODS)
def test_v4_an_overflow_proves_nothing(check, method):
    model = dense(*[([[1e38]], [0])] * 10, ([[1], [-1]], [0, 0]))
    assert check(model, bounds_text(0, 1) + "(assert (>= Y_0 1))", method, timeout=0.3).result != "proven"


@pytest.mark.parametrize("method", METHODS)
def test_v5_rounding_makes_no_counterexample(check, method):
    assert check(THRESHOLD, bounds_text("0.500000001", 0.8) + WRONG, method).result != "falsified"
    assert check(THRESHOLD, bounds_text("0.5" + "0" * 30 + "1", 0.8) + WRONG, method).result != "falsified"


@pytest.mark.parametrize("witness", [0.5, 0.7, np.nan])
def test_v5_a_false_witness_is_rejected(check, monkeypatch, witness):
    monkeypatch.setattr(
        Crown, "prove", lambda self, task: task.offer(torch.tensor([[witness]]), torch.zeros(1))
    )
    assert check(THRESHOLD, bounds_text("0.500000001", 0.8) + WRONG, "crown").result == "undetermined"


def test_v5_the_users_own_model_has_the_last_word(check):
    def never_wrong(x):
        return np.concatenate([np.maximum(x - 0.5, 1e-6), np.minimum(0.5 - x, 0)], 1)

    assert check(THRESHOLD, bounds_text(0.4999, 0.8) + WRONG, replay=never_wrong).result == "undetermined"
    with pytest.raises(Unsupported, match="differ"):
        check(THRESHOLD, SAFE + WRONG, replay=lambda x: np.concatenate([-x, x], 1))


def test_float32_cancellation_in_the_model_blocks_a_proof(check):
    g = Graph(1, 1)
    model = g.model(threshold(g, g.Sub(g.Add(g.x, 1e8), 1e8)))
    with pytest.raises(Unsupported, match="differ"):
        check(model, SAFE + WRONG)


@pytest.mark.parametrize(
    "spelling",
    [
        "(assert (>= X_0 {}e-1))(assert (<= X_0 8E-1))(assert (<= Y_0 Y_1))",
        "(assert (<= (- X_0) (- 0.{})))(assert (>= .8 X_0))(assert (>= Y_1 Y_0))",
        "; (assert (<= X_0 0))\r\n(assert (>= X_0 0.{})) ; why\r\n(assert\r\n(<= X_0 +0.8))\r\n(assert (<= Y_0 0))",
        "(assert (>= X_0 0.{}))(assert (>= X_0 0))(assert (<= X_0 0.8))(assert (<= X_0 1))(assert (<= Y_0 Y_1))",
        "(assert (and (or (and (>= X_0 0.{}) (and (<= X_0 0.8)))) (or (<= Y_0 -5) (or (<= Y_0 Y_1)))))",
        "(assert (< (/ {} 10) X_0 0.8))(assert (< Y_0 Y_1))",
        "(set-logic QF_LRA)(assert (<= 0.{} X_0 0.8))(assert (not (> (- (* 2 Y_0) (* Y_1 2)) 0)))(check-sat)",
        "(assert (<= 0.{} X_0 0.8))(assert (=> (> Y_0 0) (<= (+ Y_0 X_0) 0.5)))",
    ],
)
def test_v6_spellings_agree(check, spelling):
    assert [check(THRESHOLD, spelling.format(digit)).result for digit in (6, 4)] == ["proven", "falsified"]


def test_v6_variables_are_ordered_by_number(check, tmp_path):
    model, lower = dense((np.eye(11)[[10, 2]], [0, 0])), np.arange(11)
    lines = bounds_text(lower, lower + 0.5).splitlines(keepends=True)
    assert check(model, "".join(sorted(lines)) + WRONG, inputs=11).result == "proven"


@pytest.mark.parametrize("method", METHODS)
def test_v6_ties_and_several_boxes(check, method):
    assert check(THRESHOLD, bounds_text(0.5, 0.8) + WRONG, method).result == "falsified"
    assert check(THRESHOLD, bounds_text(0.5, 0.8) + "(assert (< Y_0 Y_1))", method).result != "falsified"
    assert check(THRESHOLD, "(assert (< 0.5 X_0 0.8))" + WRONG, method).result != "falsified"
    near, boxes = "(assert (<= -0.05 Y_0 0.05))", "(assert (or (<= 0.1 X_0 0.2) (<= {} X_0 0.7)))"
    assert check(THRESHOLD, boxes.format(0.6) + near, method).result == "proven"
    assert check(THRESHOLD, boxes.format(0.5) + near, method).result == "falsified"
    mixed = "(assert (or (and (<= 0.1 X_0 0.2) (>= Y_0 0)) (and (<= 0.6 X_0 0.7) (<= Y_0 0))))"
    assert check(THRESHOLD, mixed, method).result == "proven"


def test_v7_a_counterexample_overrules_a_proof(check, monkeypatch):
    monkeypatch.setattr(Crown, "prove", lambda self, task: True)
    record = check(THRESHOLD, UNSAFE + WRONG, "crown")
    assert record.result == "falsified"
    assert said(record, "conflict")


def test_v7_an_edited_file_is_solved_afresh(check):
    before, after = (check(THRESHOLD, region + WRONG) for region in (SAFE, UNSAFE))
    assert before.region.property_file == after.region.property_file
    assert before.region.property_hash != after.region.property_hash
    assert (before.result, after.result) == ("proven", "falsified")


def test_the_record_states_region_and_method(check):
    record = check(dense(([[1], [-1]], [-0.5, 0.5]), batch=4), SAFE + WRONG)
    assert PropertyRecord.model_validate_json(record.model_dump_json()) == record
    assert (record.property_id, record.result) == ("property", "proven")
    assert (record.region.centre_sample, record.region.half_width) == (
        pytest.approx([0.7]),
        pytest.approx(0.1),
    )
    assert said(record, "inputs vary")


def test_a_box_that_a_comparison_of_inputs_cuts_is_not_recorded_as_the_region(check):
    square = bounds_text([0.1, 0.1], [0.5, 0.5]) + WRONG
    record = check(SUM, square + "(assert (>= (+ X_0 X_1) 0.6))", inputs=2)
    assert (record.result, record.region.half_width) == ("proven", None)
    assert check(SUM, square + "(assert (>= Y_1 X_0))", inputs=2).region.half_width == pytest.approx(0.2)


def test_files_that_are_packed_missing_or_damaged(write, tmp_path):
    packed = tmp_path / "p.vnnlib.gz"
    packed.write_bytes(gzip.compress(write(SAFE + WRONG).read_bytes()))
    assert (read_vnnlib(packed).outputs, Property(vnnlib=packed).property_id) == (2, "p")
    packed.write_bytes(packed.read_bytes()[:-20])
    for path in (packed, tmp_path / "absent.vnnlib", tmp_path, write("", 0, 0)):
        with pytest.raises(InputError, match=path.name):
            read_vnnlib(path)


def test_questions_are_checked_without_heavy_imports():
    assert sorted(Verifier.registered()) == sorted([*METHODS, "lipschitz", "smoothing"])
    with pytest.raises(ValidationError, match="Did you mean 'crown'"):
        Certificate(method="crwon", eps=0.1)
    with pytest.raises(ValidationError, match="norm l2"):
        Certificate(method="mip", norm="l2", eps=0.1)
    program = (
        "import sys; from proofmark.components.verification import questions, records, vnnlib;"
        "questions.Certificate(eps=1).verifier; print({'torch', 'numba', 'onnx', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-14, 1e12])
def test_the_scale_of_a_layer_changes_no_verdict(check, monkeypatch, method, scale):
    model = dense((scale * np.array([[1, 1], [1, -1]]), [0, 0]), (np.ones((1, 2)) / scale, [0]))
    square = bounds_text([-1, -1], [1, 1])
    assert check(model, square + "(assert (>= Y_0 4.1))", method, 2, 1).result == "proven"
    monkeypatch.setattr(Task, "offer", lambda *_: None)
    assert check(model, square + "(assert (>= Y_0 1.9))", method, 2, 1, timeout=0.3).result == "undetermined"


@pytest.mark.parametrize("method", ["auto", "input_split"])
def test_a_network_too_deep_for_the_kernels_error_bound_is_still_decided(check, method):
    model = random_dense(0, (2, *[32] * 32, 1))
    top = float(network(model)(torch.zeros(1, 2).double())) + 0.01
    record = check(model, bounds_text([-1e-5] * 2, [1e-5] * 2) + f"(assert (>= Y_0 {top}))", method, 2, 1)
    assert record.result == "proven" and said(record, "too deep")


def test_no_case_is_lost_among_thousands(check):
    never = " ".join(f"(<= Y_0 {-1 - case})" for case in range(2500))
    results = [
        check(THRESHOLD, SAFE + f"(assert (or {never} (<= Y_0 {last})))").result for last in (0.09, 0.11)
    ]
    assert results == ["proven", "falsified"]
