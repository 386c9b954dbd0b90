"""Competition lists."""

import csv
import gzip

import pytest
from verification.networks import THRESHOLD, Graph, bounds_text

from proofmark.components.errors import InputError
from proofmark.components.verification.competition import run_instance, run_instances
from proofmark.components.verification.methods.auto import Auto


@pytest.fixture
def folder(tmp_path, write):
    g = Graph(1, 1)
    (tmp_path / "odd.onnx").write_bytes(g.model(g.Invented(g.x)).SerializeToString())
    (tmp_path / "net.onnx.gz").write_bytes(gzip.compress(THRESHOLD.SerializeToString()))
    for name, start in (("safe", 0.6), ("unsafe", 0.4)):
        write(bounds_text(start, 0.8) + "(assert (<= Y_0 Y_1))", name=f"{name}.vnnlib")
    return tmp_path


def run(folder, text):
    (folder / "instances.csv").write_text(text)
    counts = run_instances(folder / "instances.csv", folder / "results.csv", 20)
    return counts, list(csv.reader((folder / "results.csv").read_text().splitlines()))


@pytest.mark.parametrize("header", ["", "onnx,vnnlib,timeout_s,expected\n"])
def test_v3_other_instances_run_after_an_error(folder, header):
    lines = [
        "odd.onnx,safe.vnnlib,9",
        "net.onnx,absent.vnnlib,9",
        "",
        "net.onnx.gz,safe.vnnlib,9,sat",
        "net.onnx,unsafe.vnnlib,9",
    ]
    counts, table = run(folder, header + "\n".join(lines))
    assert table[0] == ["onnx", "vnnlib", "verdict", "seconds"]
    assert [row[2] for row in table[1:]] == ["error", "error", "unsat", "sat"]
    assert counts == {"error": 2, "unsat": 1, "sat": 1}
    [example] = (folder / "results-counterexamples").iterdir()
    words = example.read_text().replace("(", " ").replace(")", " ").split()
    assert [words[0], *words[1::2]] == ["sat", "X_0", "Y_0", "Y_1"]
    assert 0.4 <= float(words[2]) <= 0.5


def test_v4_a_crash_is_an_error_and_old_results_go(folder, monkeypatch):
    assert run(folder, "net.onnx,unsafe.vnnlib,9")[0] == {"sat": 1}
    monkeypatch.setattr(Auto, "prove", lambda self, task: 1 / 0)
    counts, table = run(folder, "net.onnx,unsafe.vnnlib,9")
    assert (counts, table[1][2], len(table)) == ({"error": 1}, "error", 2)
    assert not list((folder / "results-counterexamples").iterdir())


@pytest.mark.parametrize(
    "text", ["", "net.onnx,safe.vnnlib", "net.onnx,safe.vnnlib,soon", "net.onnx,safe.vnnlib,-1"]
)
def test_a_bad_list_is_refused(folder, text):
    with pytest.raises(InputError, match=r"instances\.csv"):
        run(folder, text)


def test_the_list_is_never_overwritten(folder):
    instances = folder / "instances.csv"
    instances.write_text("net.onnx,safe.vnnlib,9")
    with pytest.raises(InputError, match="is an input"):
        run_instances(instances, folder / ".." / folder.name / "instances.csv", None)
    assert instances.read_text() == "net.onnx,safe.vnnlib,9"


@pytest.mark.parametrize(
    ("family", "rows"),
    [
        ("test", slice(None)),
        ("acasxu", slice(90, 180)),
        ("acasxu", slice(0, 60, 4)),
        ("rl_benchmarks", slice(0, None, 5)),
        ("collins_rul_cnn", slice(0, None, 5)),
        ("tllverifybench", slice(0, 4)),
        ("verivital", slice(0, None, 5)),
        ("oval21", slice(0, 4, 3)),
        ("mnistfc", slice(0, 16, 3)),
        ("eran", slice(15, 26, 10)),
        ("cifar10_resnet", slice(1, 2)),
    ],
)
def test_published_verdicts(shared_data, family, rows):
    folder = shared_data / "vnncomp" / family
    instances = list(csv.DictReader((folder / "instances.csv").read_text().splitlines()))[rows]
    found = [run_instance(folder / row["onnx"], folder / row["vnnlib"], 100).verdict for row in instances]
    assert found == [row["expected"] for row in instances]
