import csv
import gzip
import hashlib
import json

import numpy as np
import pytest
import torch
from evidence_kit import interval_property, linear_model, make_run, records_of, threshold_spec
from hypothesis import given
from hypothesis import strategies as st

from proofmark.components.dossier.regions import Surroundings
from proofmark.components.dossier.stated import Stated
from proofmark.components.errors import InputError
from proofmark.components.threat import Domain, Threat
from proofmark.components.verification.competition import run_instances
from proofmark.components.verification.records import Counterexample
from proofmark.components.verification.vnnlib import read_vnnlib
from proofmark.components.verification.witnesses import violates
from proofmark.conf.spec_file import load_spec
from proofmark.flows.replay import replay, write_vnnlib

DECLARED = {"declared": {"eps": 0.1, "source": "risk management file", "basis": "sensor drift"}}


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_procedures_example():
    around = Surroundings(Threat("linf", 0.1), 2, "classification", None)
    lines = around.vnnlib(np.float32([0.5, 0, 0.25]), np.int64(0)).decode().splitlines()
    bounds = [(0.4, 0.6), (-0.1, 0.1), (0.15, 0.35)]
    expected = [
        f"(assert ({sign} X_{at} {end}))"
        for at, ends in enumerate(bounds)
        for sign, end in zip((">=", "<="), ends, strict=True)
    ]
    assert [line for line in lines if line.startswith("(assert")] == [*expected, "(assert (>= Y_1 Y_0))"]


@given(st.lists(st.floats(0, 1, width=32), min_size=1, max_size=4), st.floats(1e-9, 0.5), st.integers(0, 3))
def test_a_written_file_reads_back_as_its_region(tmp_path_factory, centre, eps, label):
    threat, path = Threat("linf", eps, Domain(0.0, 1.0)), tmp_path_factory.getbasetemp() / "written.vnnlib"
    path.write_bytes(
        Surroundings(threat, 4, "classification", None).vnnlib(np.float32(centre), np.int64(label))
    )
    specification = read_vnnlib(path)
    assert np.array_equal(specification.hull(), torch.cat(threat.box(torch.tensor([centre]))))
    [cases] = (box.cases for box in specification.boxes)
    assert [violates(cases, np.zeros(4), y) for y in np.eye(4)] == [winner != label for winner in range(4)]


def test_certificates_get_a_record_for_each_sample_and_budget(tmp_path):
    certificates = [
        {"method": "crown", "eps": [0.02, 0.1, 0.25]},
        {"method": "crown", "norm": "l2", "eps": 0.1},
    ]
    spec = threshold_spec(tmp_path) | {"certificates": certificates, "dossier": DECLARED}
    result = make_run(spec, folder := tmp_path / "run")
    small, declared, large, ball = (records_of(folder, goal) for goal in (1, 2, 3, 4))
    assert [one["result"] for one in declared] == ["proven", "proven", "falsified", "proven", "falsified"]
    comparisons = [
        [one["declared_level_comparison"][0] for one in each] for each in (small, declared, large, ball)
    ]
    # Sample 1 is broken at 0.25, but only outside the declared region.
    assert ["".join(each) for each in comparisons] == ["nnnnd", "mmdmd", "mndmd", "nnnnn"]
    assert result.dossier.results == {"proven": 12, "falsified": 8, "undetermined": 0}
    assert ball[0]["region"]["property_file"] is None and "cannot state an L2" in ball[0]["region"]["note"]
    example = declared[2]["counterexample"]
    assert example["violation_confirmed"] and 0.45 <= example["input"][0] <= 0.5
    assert example["replayed_output"] == pytest.approx([example["input"][0] - 0.5, 0.5 - example["input"][0]])
    for file, digest in (("property_file", "property_hash"), ("exported_file", "exported_file_hash")):
        about = declared[0]["region"] | declared[0]["model"]
        assert hashlib.sha256((folder / about[file]).read_bytes()).hexdigest() == about[digest]
    assert len(table(folder / "dossier/regions.csv")) == 20
    assert [row["weights"] for row in table(folder / "dossier/methods.csv")] == ["4"] * 4
    assert "It is not a conformity assessment" in (folder / "dossier/index.html").read_text()


def test_another_verifier_reaches_the_same_verdicts_from_the_files(tmp_path):
    rng = np.random.default_rng(0)
    model = linear_model(tmp_path / "model.onnx", rng.normal(size=(48, 3)), [0, 0, 0], shape=(4, 4, 3))
    np.savez(tmp_path / "data.npz", x=rng.random((6, 3, 4, 4), np.float32))
    spec = {
        "model": {"path": model, "normalize": {"mean": [0.4, 0.5, 0.6], "std": 0.25}, "channel_order": "bgr"},
        "data": {"path": str(tmp_path / "data.npz")},
        "certificates": [{"method": "crown", "eps": 0.02}],
        "dossier": {"vnnlib_files": 2},
    }
    make_run(spec, folder := tmp_path / "run")
    records = records_of(folder, 1)
    answers = [one["verifier"]["answer"] for one in records]
    assert set(answers) == {"sat", "unsat"} and "proofmark vnnlib" in records[2]["region"]["note"]
    assert write_vnnlib(folder, tmp_path / "all") == 6
    for instances, count in ((folder / "dossier", 2), (tmp_path / "all", 6)):
        run_instances(instances / "instances.csv", tmp_path / "verdicts.csv", None)
        assert [row["verdict"] for row in table(tmp_path / "verdicts.csv")] == answers[:count]
    assert replay(folder, prove=True).passed


def test_regression_states_its_tolerance_or_nothing(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.float32([[0.25], [0.5]]), y=np.float32([0.5, 1.125]))
    spec = {
        "model": {"path": linear_model(tmp_path / "model.onnx", [[2]], [0]), "input_range": [0, 1]},
        "data": {"path": str(tmp_path / "data.npz")},
        "certificates": [{"method": "crown", "eps": 0.1}],
    }
    make_run(spec | {"tolerance": 0.25}, tmp_path / "bounded")
    first, second = records_of(tmp_path / "bounded", 1)
    assert (first["result"], second["result"]) == ("proven", "falsified")
    text = (tmp_path / "bounded" / first["region"]["property_file"]).read_text()
    assert "(and (>= Y_0 0.75))\n  (and (<= Y_0 0.25))" in text
    assert make_run(spec, tmp_path / "open").dossier.results == {
        "proven": 0,
        "falsified": 0,
        "undetermined": 2,
    }
    assert replay(tmp_path / "bounded", prove=True).passed and replay(tmp_path / "open", prove=True).passed


def test_a_probabilistic_certificate_is_never_proven(tmp_path):
    smoothing = {"method": "smoothing", "sigma": 0.1, "eps": 0.05, "draws": 500}
    spec = threshold_spec(tmp_path) | {
        "certificates": [smoothing],
        "dossier": {"declared": {"norm": "l2", "eps": 0.05}},
    }
    result = make_run(spec, tmp_path / "run")
    assert max(one.value for one in result.measurements if one.level and one.metric == "accuracy") > 0
    assert result.dossier.results["proven"] == result.dossier.comparison["meets"] == 0
    assert records_of(tmp_path / "run", 1)[0]["verifier"]["method"] == "probabilistic"
    assert replay(tmp_path / "run", prove=True).passed


@pytest.mark.parametrize(("within", "comparison"), [(False, "not comparable"), (True, "meets")])
def test_a_proof_under_a_smaller_column_budget_is_not_of_the_declared_region(tmp_path, within, comparison):
    spec = threshold_spec(tmp_path) | {
        "certificates": [{"method": "crown", "eps": 0.1}],
        "constraints": {"budget": {"0": 0.1}},
        "dossier": {"declared": {"eps": 0.1, "within_constraints": within}},
    }
    make_run(spec, tmp_path / "run")
    proven = [one for one in records_of(tmp_path / "run", 1) if one["result"] == "proven"]
    assert {one["declared_level_comparison"] for one in proven} == {comparison}


def test_properties_against_the_declared_level(tmp_path):
    boxes = {
        "exact": (0.6, 0.8),
        "narrow": (0.65, 0.8),
        "near": (0.45, 0.6),
        "far": (0.4, 1.0),
        "late": (0.6, 0.9),
    }
    properties = [interval_property(tmp_path / f"{name}.vnnlib", *ends) for name, ends in boxes.items()]

    def last_times_out(records):
        late = records[-1].verifier.model_copy(update={"answer": "timeout"})
        return [*records[:-1], records[-1].model_copy(update={"verifier": late, "result": "undetermined"})]

    spec = {"model": threshold_spec(tmp_path)["model"], "properties": properties}
    result = make_run(spec | {"dossier": DECLARED}, tmp_path / "run", last_times_out)
    comparisons = [one.declared_level_comparison for one in result.properties]
    assert comparisons == ["meets", "not comparable", "does not meet", "not comparable", "not comparable"]
    assert [one.verdict for one in result.requirements] == ["meets"] * 2 + ["does not meet"] * 2 + [
        "undetermined"
    ]
    undeclared = make_run(spec, tmp_path / "undeclared")
    assert undeclared.dossier.comparison["not comparable"] == 5


@pytest.mark.parametrize("must_hold", [0, "(> Y_0 Y_1)"])
def test_a_file_that_asserts_the_good_outcome_is_caught(tmp_path, must_hold):
    boxes = {"sat": (0.6, 0.8, "(>= Y_0 Y_1)"), "unsat": (0.1, 0.2, "(>= Y_0 Y_1)"), "right": (0.6, 0.8)}
    spec = {
        "model": threshold_spec(tmp_path)["model"],
        "properties": [interval_property(tmp_path / f"{name}.vnnlib", *box) for name, box in boxes.items()],
        "dossier": {"must_hold": dict.fromkeys(boxes, must_hold)},
    }
    result = make_run(spec, tmp_path / "run")
    assert [one.verifier.answer for one in result.properties] == ["sat", "unsat", "unsat"]
    assert [one.result for one in result.properties] == ["undetermined", "undetermined", "proven"]
    assert "must assert the bad outcome" in result.warnings[0] and not result.passed


def test_a_file_must_cover_every_violation_of_the_statement():
    def cases(formula):
        return [Stated(f"(not {formula})").violations]

    wins = Stated.of(0, 3)
    assert wins.is_covered_by(cases("(or (>= Y_2 Y_0) (<= (* 2 Y_0) (* 2 Y_1)))"))
    assert not wins.is_covered_by(cases("(>= Y_1 Y_0)"))
    assert not wins.is_covered_by(cases("(and (>= Y_1 Y_0) (>= Y_2 Y_0))"))
    assert Stated("(< Y_0 1500)").is_covered_by(cases("(>= Y_0 1400)"))
    for wrong, message in (("(> X_0 1)", "formula over the outputs"), ("(>= Y_0 Y_0)", "states nothing")):
        with pytest.raises(InputError, match=message):
            load_spec({"dossier": {"must_hold": {"one": wrong}}})
    with pytest.raises(InputError, match="Did you mean 'holds'"):
        load_spec({"properties": [{"vnnlib": "holds.vnnlib"}], "dossier": {"must_hold": {"hold": 0}}})


@pytest.mark.parametrize("witness", [0.5, 0.7, float("nan")])
def test_a_witness_that_does_not_replay_leaves_the_property_undetermined(tmp_path, witness):
    claimed = Counterexample(input=[witness], replayed_output=[0, 0], violation_confirmed=True)
    spec = {
        "model": threshold_spec(tmp_path)["model"],
        "properties": [interval_property(tmp_path / "tight.vnnlib", "0.500000001")],
    }
    result = make_run(
        spec,
        tmp_path / "run",
        lambda records: [records[0].model_copy(update={"result": "falsified", "counterexample": claimed})],
    )
    [record] = result.properties
    assert (
        record.result == "undetermined"
        and record.error
        and record.counterexample.violation_confirmed is False
    )


def test_names_stay_text_and_files_stay_inside(tmp_path):
    plain = interval_property(tmp_path / "plain.vnnlib", 0.4)
    (tmp_path / "packed.vnnlib.gz").write_bytes(gzip.compress((tmp_path / "plain.vnnlib").read_bytes()))
    formula, markup = "=1+1", "../../<script>alert(1)</script>"
    properties = [plain | {"id": formula, "goal": "@SUM(A1)"}, plain | {"id": markup}]
    properties.append(plain | {"vnnlib": str(tmp_path / "packed.vnnlib.gz"), "id": markup})
    spec = {"name": markup, "model": threshold_spec(tmp_path)["model"], "properties": properties}
    make_run(spec, folder := tmp_path / "run")
    first = table(folder / "dossier/regions.csv")[0]
    assert (first["property_id"], first["goal"]) == (f"'{formula}", "'@SUM(A1)")
    assert table(folder / "dossier/methods.csv")[0]["goal"] == f"'{formula}"
    assert "<script" not in (folder / "dossier/index.html").read_text()
    assert [one["name"] for one in json.loads((folder / "dossier/manifest.json").read_text())["goals"]][
        :2
    ] == [formula, markup]
    assert len(list((folder / "dossier/properties").iterdir())) == 4
    assert ".gz" not in (folder / "dossier/instances.csv").read_text() and replay(folder).passed
