"""An NNet file is refused, or computes what the format's definition gives for its numbers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from parsers.mutations import ENCODINGS, mutated

from proofmark.components.errors import InputError
from proofmark.components.models.nnet import open_nnet
from proofmark.components.verification.graph.importer import import_onnx

GOOD = """// Größe
2,2,1,3,
2,3,1,
0,
-1,0,
1,4,
0.5,2,10,
2,4,3,
1,-1,
0.5,2,
-3,0.25,
0.5,
0,
-1,
1,2,-4,
0.25,
"""
POINTS = np.array([[0, 1], [-5, 3], [0.5, 9]], np.float32)


def by_definition(text, x):
    lines = [line.strip() for line in text.replace("\r", "\n").split("\n")]
    lines = [line for line in lines if line and not line.startswith("//")]
    del lines[2]
    rows = (np.array([float(cell) for cell in line.split(",") if cell.strip()]) for line in lines)
    _, sizes, lowest, highest, means, ranges = (next(rows) for _ in range(6))
    values = (x.clip(lowest, highest) - means[:-1]) / ranges[:-1]
    for layer, size in enumerate(map(int, sizes[1:])):
        weights, bias = (np.array([next(rows) for _ in range(size)]) for _ in range(2))
        values = (values.clip(0) if layer else values) @ weights.T + bias.T
    return values * ranges[-1] + means[-1]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model.nnet"

    def read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding, "replace"))
        return open_nnet(path, "physical")

    return read


@given(mutated(GOOD, ["//", "1e39", "1e-50"]), st.sampled_from(ENCODINGS))
def test_a_damaged_file_is_refused_or_computes_what_it_says(read, text, encoding):
    try:
        found = read(text, encoding).run(POINTS)
    except InputError as error:
        assert len(str(error)) < 400
        return
    expected = by_definition(text.encode(encoding, "replace").decode(encoding).removeprefix("\ufeff"), POINTS)
    assert found == pytest.approx(expected, 1e-4, 1e-4) or np.abs(expected).max() > 1e20


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2,2,1,3", "2.5,2,1,3", "line 2 must hold whole numbers"),
        ("2,2,1,3", "1e9,2,1,3", "1,000 layers"),
        ("2,3,1,", "2,1e12,1,", "100,000 neurons"),
        ("2,3,1,", "2,-3,1,", "line 3 must hold whole numbers"),
        ("1,4,", "1,-4,", "line 6 leaves an input no value"),
        ("2,4,3,", "2,1e-50,3,", "line 8 must hold ranges above zero"),
        ("0.5,2,\n", "0.5,1e39,\n", "line 10 must hold 2 number"),
        ("0.5,2,\n", "0.5,nan,\n", "line 10 must hold 2 number"),
        ("1,2,-4,\n0.25,", "1,2,-4,", "ends before"),
        ("1,2,-4,\n0.25,", "1,2,-4,\n0.25,\n1,", "line 17 comes after"),
    ],
)
def test_a_bad_file_names_its_fault(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(GOOD.replace(old, new))


@pytest.mark.parametrize("ends", ["-1,0,\n1,4,", "-inf,0,\n1,1e308,", "-3.4e38,-3.4e38,\n3.4e38,3.4e38,"])
@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_the_verifier_reads_it_too_when_inputs_are_unbounded(read, ends, encoding):
    text = GOOD.replace("-1,0,\n1,4,", ends)
    source, expected = read(text.replace("\n", "\r\n"), encoding), by_definition(text, POINTS)
    assert source.run(POINTS) == pytest.approx(expected)
    assert import_onnx(source.onnx()).network(torch.tensor(POINTS).double()).numpy() == pytest.approx(
        expected
    )
