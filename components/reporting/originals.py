"""What a run folder keeps of its data: a description, and the clean samples that its evidence is about."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from proofmark.components.data.dataset import Dataset, Feature, LabelForm
from proofmark.components.models.guards import blamed
from proofmark.components.settings import DataKind, ProblemKind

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
    digest = hashlib.sha256(b"" if data.labels == "predicted" else data.y.tobytes())
    for batch in data.batches():
        digest.update(batch.x.contiguous().numpy().data)
    return digest.hexdigest()


def save_originals(data: Dataset, problem: ProblemKind, folder: Path) -> None:
    """A batch at a time, so that memory does not depend on their number."""
    folder.mkdir()
    (folder / "data.json").write_text(DataRecord.of(data, problem).model_dump_json(indent=1), "utf-8")
    np.save(folder / "index.npy", data.position)
    np.save(folder / "y.npy", data.y)
    with (folder / "x.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(data), *map(int, data.shape))}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in data.batches():
            batch.x.numpy().astype("<f4").tofile(file)


def open_originals(folder: Path) -> tuple[Dataset, ProblemKind]:
    with blamed(f"The samples in {folder} cannot be read"):
        record = DataRecord.model_validate_json((folder / "data.json").read_bytes())
        position, y, x = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("index", "y", "x"))
        if x.shape != (len(position), *record.shape) or len(y) != len(position):
            raise ValueError("their shapes do not agree")
        row_of = {int(place): row for row, place in enumerate(position)}

    def read(places: np.ndarray) -> np.ndarray:
        return np.array(x[[row_of[place] for place in places.tolist()]], np.float32)

    described = {name: getattr(record, name) for name in _DESCRIBED}
    return Dataset(position=np.array(position), y=np.array(y), read=read, **described), record.problem
