"""An amplified data set on disk: `.npz` shards that Proofmark reads as data, and their manifest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from proofmark.components.data.dataset import Batch, Dataset
from proofmark.components.perturbations.disturbance import Disturbance

MANIFEST = pa.schema(
    {
        "file": pa.string(),
        "row": pa.int64(),
        "source": pa.int64(),
        "perturbation": pa.string(),
        "settings": pa.string(),
        "level": pa.float64(),
        "repeat": pa.int64(),
        "seed": pa.int64(),
    }
)


def write_corpus(disturbances: Sequence[Disturbance], seed: int, folder: Path) -> Counter[str]:
    """One shard at a time, so that memory stays flat. Returns how many items each perturbation gave."""
    data, counts = disturbances[0].data, Counter[str]()
    folder.mkdir()
    with ParquetWriter(folder / "manifest.parquet", MANIFEST) as manifest:
        for number, (batch, disturbance, level, repeat) in enumerate(_shards(data, disturbances)):
            name, perturbation, size = f"{number:06}.npz", disturbance.perturbation, len(batch.x)
            moved = disturbance.moved(batch, level, repeat)
            arrays = {"x": moved.x.numpy(), "source": batch.position}
            np.savez(folder / name, allow_pickle=False, **arrays, **_labels(data, moved))
            shared = (
                perturbation.label,
                perturbation.model_dump_json(exclude_none=True),
                level,
                repeat,
                seed,
            )
            columns = [[name] * size, np.arange(size), batch.position, *([each] * size for each in shared)]
            manifest.write_table(pa.table(columns, schema=MANIFEST))
            counts[perturbation.label] += size
    return counts


def _shards(
    data: Dataset, disturbances: Sequence[Disturbance]
) -> Iterator[tuple[Batch, Disturbance, float, int]]:
    for batch in data.batches():
        for each in disturbances:
            for level, repeat in product(each.perturbation.levels, range(each.repeats)):
                yield batch, each, level, repeat


def _stored_truth(data: Dataset, y: np.ndarray) -> np.ndarray:
    assert data.truth is not None
    if data.truth.form == "boxes" and data.labels == "numbers":
        y[..., 4] = np.array([*data.truth.numbers, -1])[y[..., 4].astype(int)]
    return (
        y[:, 0] if data.truth.form == "matches" else y.astype(np.int16) if data.truth.form == "masks" else y
    )


def _labels(data: Dataset, batch: Batch) -> dict[str, np.ndarray]:
    if data.labels in ("none", "predicted"):
        return {}
    if data.truth:
        return {"y": _stored_truth(data, batch.y.numpy())}
    if data.labels == "outputs":
        return {"y": batch.y.numpy()}
    return {"y": np.array(data.classes, np.int64 if data.labels == "numbers" else str)[batch.y.numpy()]}
