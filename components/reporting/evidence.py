"""The per-sample table and the saved examples."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow.parquet import ParquetWriter

from proofmark.components.assessment.intervals import units_of
from proofmark.components.assessment.metric import Metric
from proofmark.components.assessment.metrics import Measurement, measure, view_of
from proofmark.components.condition import Condition
from proofmark.components.data.sentences import decode
from proofmark.components.reporting.originals import ORIGINALS, DataRecord, hash_samples, save_originals
from proofmark.components.reporting.stored import DATA_KEY, TABLE
from proofmark.components.subject import Subject

_LEADING = pa.schema(
    {
        "index": pa.int64(),
        "condition": pa.int64(),
        "kind": pa.string(),
        "method": pa.string(),
        "norm": pa.string(),
        "level": pa.float64(),
    }
)


def save_evidence(
    conditions: list[Condition], subject: Subject, folder: Path, metrics: Sequence[Metric] = ()
) -> list[Measurement]:
    """Write `samples.parquet` and the examples, and return the measurements that they support.

    The clean condition comes first. Those of studies go into the table, but bring their own figures.
    """
    measurements, stems, units = [], Counter[str](), units_of(subject.data)
    clean = view_of(conditions[0], units)
    for number, condition in enumerate(conditions):
        if condition.kind == "study":
            continue
        name = re.sub(r"\W", "_", condition.method)
        stem = f"{name}-{stems[name]}.npz"
        stems[name] += 1
        files = {
            "examples": _save(folder, f"examples/{stem}", _examples(condition, subject)),
            "arrays": _save(folder, f"arrays/{stem}", condition.arrays),
        }
        found = measure(condition, metrics or subject.problem.metrics, view_of(condition, units), clean)
        measurements += [one.model_copy(update={"condition": number, **files}) for one in found]
    write_samples(conditions, subject, folder)
    attacked = [position for one in conditions if one.kind == "attack" for position in one.examples]
    if attacked:
        rows = np.flatnonzero(np.isin(subject.data.position, attacked))
        save_originals(subject, folder / ORIGINALS, rows)
    return measurements


def write_samples(conditions: list[Condition], subject: Subject | None, folder: Path) -> None:
    """One condition at a time, so that the whole table is never in memory twice."""
    groups, metadata = _about_samples(subject) if subject else ({}, {})
    own = [pa.Schema.from_pandas(one.rows, preserve_index=False).remove_metadata() for one in conditions]
    schema = pa.unify_schemas([_LEADING, *own, pa.table(groups).schema], promote_options="permissive")
    row_of = pd.Index(subject.data.position if subject else [])
    with ParquetWriter(folder / TABLE, schema.with_metadata(metadata)) as writer:
        for number, one in enumerate(conditions):
            rows = one.rows
            shared = {
                "condition": number,
                "kind": one.kind,
                "method": one.method,
                "norm": one.norm,
                "level": one.level,
            }
            columns = {name: pa.array(rows[name]) for name in rows.columns}
            columns |= {name: pa.repeat(value, len(rows)) for name, value in shared.items()}
            if "other_data" not in rows:
                columns |= {
                    name: values.take(row_of.get_indexer(rows["index"])) for name, values in groups.items()
                }
            absent = pa.nulls(len(rows))
            writer.write_table(
                pa.table({name: columns.get(name, absent) for name in schema.names}).cast(schema)
            )


def _about_samples(subject: Subject) -> tuple[dict[str, pa.Array], dict[bytes, str]]:
    """The columns that belong to a sample under any condition, and the table's metadata."""
    data, units = subject.data, units_of(subject.data)
    columns = {f"group_{name}": pa.array(values) for name, values in data.groups.items()}
    if units is not None:
        columns["unit"] = pa.array(units[data.position])
    record = DataRecord.of(data, subject.problem.kind)
    record.sha256 = None if data.files else hash_samples(data)
    return columns, {DATA_KEY: record.model_dump_json()}


def _examples(condition: Condition, subject: Subject) -> dict[str, np.ndarray]:
    if condition.kind not in ("attack", "certificate"):
        return {}
    index = sorted(condition.examples)
    x = np.array([condition.examples[position] for position in index], np.float32).reshape(
        -1, *subject.data.shape
    )
    arrays = {"index": np.array(index, np.int64), "x": subject.model.arrange(torch.from_numpy(x)).numpy()}
    return arrays | ({"text": np.array(decode(x), str)} if subject.data.kind == "text" else {})


def _save(folder: Path, name: str, arrays: dict[str, np.ndarray]) -> str | None:
    if not arrays:
        return None
    (folder / name).parent.mkdir(exist_ok=True)
    np.savez(folder / name, allow_pickle=False, **arrays)
    return name
