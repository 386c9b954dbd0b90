"""What a run folder keeps of its data: a description, and the clean samples that its evidence is about."""

from __future__ import annotations

import hashlib
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from proofmark.components.data.dataset import Dataset, Feature, LabelForm
from proofmark.components.lazy import torch
from proofmark.components.models.guards import blamed
from proofmark.components.reporting.stored import inside
from proofmark.components.settings import DataKind, ProblemKind

if TYPE_CHECKING:
    from proofmark.components.subject import Subject

ORIGINALS = "originals"


class DataRecord(BaseModel):
    """The data as the model met it."""

    model_config = ConfigDict(ser_json_inf_nan="strings", use_attribute_docstrings=True)

    problem: ProblemKind
    kind: DataKind
    shape: tuple[int, ...]
    input_range: tuple[float, float] | None
    labels: LabelForm
    """`predicted` if the model's own clean answers stand in."""
    classes: tuple[str, ...]
    features: tuple[Feature, ...]
    sha256: str | None = None
    """Of the samples, if they came from Python and so have no file."""

    @classmethod
    def of(cls, data: Dataset, problem: ProblemKind) -> DataRecord:
        return cls(problem=problem, **{name: getattr(data, name) for name in _DESCRIBED})


_DESCRIBED = ("kind", "shape", "input_range", "labels", "classes", "features")


def hash_samples(data: Dataset) -> str:
    digest = hashlib.sha256()
    for batch in data.batches():
        digest.update(batch.x.contiguous().numpy().data)
        digest.update(b"" if data.labels == "predicted" else batch.y.numpy().tobytes())
    return digest.hexdigest()


def layout_of(subject: Subject) -> np.ndarray:
    """For each value of a saved example, which is in the model's layout, its place in the flat sample."""
    places = torch.arange(prod(subject.data.shape)).reshape(1, *subject.data.shape)
    return subject.model.arrange(places).flatten().numpy()


def save_originals(subject: Subject, folder: Path, rows: np.ndarray | slice = slice(None)) -> None:
    """A batch at a time, so that memory does not depend on their number."""
    data = subject.data.subset(rows)
    folder.mkdir()
    record = DataRecord.of(data, subject.problem.kind)
    (folder / "data.json").write_text(record.model_dump_json(indent=1), "utf-8")
    np.save(folder / "layout.npy", layout_of(subject))
    np.save(folder / "index.npy", data.position)
    with (folder / "x.npy").open("wb") as xs, (folder / "y.npy").open("wb") as ys:
        for batch in data.batches():
            for file, values in ((xs, batch.x.numpy()), (ys, batch.y.numpy())):
                if not file.tell():
                    shape = (len(data), *values.shape[1:])
                    header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(values.tobytes())


class Originals(NamedTuple):
    data: Dataset
    problem: ProblemKind
    layout: np.ndarray


def open_originals(run_folder: Path, name: str) -> Originals:
    folder = inside(run_folder, name)
    with blamed(f"The samples in {folder} cannot be read"):
        record = DataRecord.model_validate_json(inside(folder, "data.json").read_bytes())
        position, y, x, layout = (
            np.load(inside(folder, f"{array}.npy"), mmap_mode="r") for array in ("index", "y", "x", "layout")
        )
        if x.shape != (len(position), *record.shape) or len(y) != len(position):
            raise ValueError("their shapes do not agree")
        row_of = {int(place): row for row, place in enumerate(position)}

    def read(places: np.ndarray) -> np.ndarray:
        return np.array(x[[row_of[place] for place in places.tolist()]], np.float32)

    described = {name: getattr(record, name) for name in _DESCRIBED}
    data = Dataset(position=np.array(position), y=y, read=read, **described)
    return Originals(data, record.problem, np.array(layout))
