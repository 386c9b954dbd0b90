"""Input past a limit is refused before it fills memory, and light work imports nothing heavy."""

import gzip
import io
import subprocess
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pytest
from intake.kit import save_onnx, threshold
from openpyxl import Workbook
from PIL import Image
from pydantic import ValidationError

from proofmark.components.data.settings import DataSettings
from proofmark.components.models.settings import ModelSettings

UNDER_A_CAP = """
import resource, sys
import onnxruntime, openpyxl, pandas, pyarrow.parquet
from proofmark.components.data.load import DataSettings, InputError, ModelSettings, load_data
from proofmark.components.models.load import open_model

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
for path in sys.argv[1:]:
    try:
        if "model" in path:
            open_model(ModelSettings(path=path), trust_code=False)
        else:
            load_data(DataSettings(path=path), source=None, model=ModelSettings(), problem=None, seed=0)
    except InputError as error:
        print(error)
"""
ONLY_SCORES = """
import sys
from proofmark.components.data.settings import DataSettings
from proofmark.components.intake.findings import Findings
from proofmark.components.models.settings import ModelSettings

model, data = ModelSettings(path="m.onnx"), DataSettings(path="d.npz")
print(*{"torch", "onnx", "pandas"} & set(sys.modules))
from proofmark.components.data.load import load_data
from proofmark.components.intake.format_check import check_formats
from proofmark.components.models.load import open_model

source = open_model(model, trust_code=False)
data = load_data(data, source=source, model=model, problem=None, seed=0)
check_formats(source, model, data, problem=None, tolerance=None, device="cpu")
print(*{"torchvision", "onnx2pytorch", "keras"} & set(sys.modules), "done")
"""


def python(code, folder, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def declaring(shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return header.getvalue()


def write_oversized(folder):
    (folder / "many.npy").write_bytes(declaring((10**10, 1)))
    for name, x, y in (("wide.npz", (2, 10**9), (2,)), ("labels.npz", (2, 1), (10**6, 10**3))):
        with ZipFile(folder / name, "w", ZIP_DEFLATED) as archive:
            archive.writestr("x.npy", declaring(x))
            archive.writestr("y.npy", declaring(y) + bytes(8 * (y == (2,))))
    (folder / "model.onnx.gz").write_bytes(gzip.compress(bytes(2**24)) * 100)
    for name in ("model.onnx", "model.nnet", "large.csv"):
        with (folder / name).open("wb") as file:
            file.truncate(2**32)
    (folder / "cells.csv").write_text(("," * 999 + "\n") * 101_000)
    (folder / "lines.csv").write_text("0\n" * 11_000_000)
    (folder / "line.csv").write_text("0" * 2**25)
    (folder / "columns.csv").write_text("0," * 100_000)
    pd.DataFrame({"a": np.zeros(11_000_000, bool)}).to_parquet(folder / "rows.parquet")
    book = Workbook()
    book.active["A1"] = book.active["XFD1"] = book.active["A1000000"] = "corner"
    book.save(folder / "sparse.xlsx")
    (folder / "deep" / ("inner/" * 12)).mkdir(parents=True)
    (folder / "loop").mkdir()
    (folder / "loop/again").symlink_to(folder / "loop")
    (folder / "pixels").mkdir()
    Image.new("1", (10_000, 10_000)).save(folder / "pixels/x.png")


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    write_oversized(tmp_path)
    names = sorted(path.name for path in tmp_path.iterdir())
    for name, message in zip(names, python(UNDER_A_CAP, tmp_path, *names).splitlines(), strict=True):
        assert name in message and "which is the limit" in message


def test_settings_and_scores_import_no_more_than_they_need(tmp_path):
    save_onnx(threshold(), (1,), tmp_path / "m.onnx")
    np.savez(tmp_path / "d.npz", x=[[0.7], [0.2]], y=[0, 1])
    assert python(ONLY_SCORES, tmp_path).split() == ["done"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("models/m.onnx", Path("/spec/models/m.onnx")),
        ("./models/saved", Path("/spec/models/saved")),
        ("models:/welds@champion", "models:/welds@champion"),
        ("timm/resnet18.a1_in1k", "timm/resnet18.a1_in1k"),
        (None, None),
    ],
)
def test_model_settings_resolve_paths_keep_names_and_survive_saving(path, expected):
    written = {"path": path, "layout": "NHWC", "classes": [1, 2], "architecture": "net.py:Net"}
    settings = ModelSettings.model_validate(written, context={"folder": "/spec"})
    assert (settings.path, settings.architecture) == (expected, "/spec/net.py:Net")
    assert ModelSettings.model_validate(settings.model_dump(mode="json")) == settings


def test_data_settings_survive_saving_and_refuse_contradictions():
    settings = DataSettings(path="t.csv", target=0, size=8, split={"take": "test"}, categories={"a": [1, 2]})
    assert DataSettings.model_validate(settings.model_dump(mode="json")) == settings
    for bad in ({"limit": 1, "sample": 1}, {"split_by": "group"}, {"target": "a", "features": "a"}):
        with pytest.raises(ValidationError):
            DataSettings(**bad)
