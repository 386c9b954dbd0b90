"""The per-sample table and the saved examples."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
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

_ROWS_AT_ONCE = 2**17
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
        found = measure(
            condition, metrics or subject.problem.metrics, view_of(condition, units, clean), clean
        )
        measurements += [one.model_copy(update={"condition": number, **files}) for one in found]
    write_samples(conditions, subject, folder)
    attacked = [position for one in conditions if one.kind == "attack" for position in one.examples]
    if attacked:
        rows = np.flatnonzero(np.isin(subject.data.position, attacked))
        save_originals(subject, folder / ORIGINALS, rows)
    return measurements


def write_samples(conditions: list[Condition], subject: Subject | None, folder: Path) -> None:
    """A stretch of one condition at a time, so that the whole table is never in memory."""
    groups, metadata = _about_samples(subject) if subject else ({}, {})
    own = [next(_stretches(dict(one.columns), 1)).schema for one in conditions]
    schema = pa.unify_schemas([_LEADING, *own, pa.table(groups).schema], promote_options="permissive")
    row_of = pd.Index(subject.data.position if subject else [])
    with _writer(folder / TABLE, schema.with_metadata(metadata)) as writer:
        for number, one in enumerate(conditions):
            shared = {"condition": number} | {name: getattr(one, name) for name in _LEADING.names[2:]}
            for rows in _stretches(dict(one.columns), _ROWS_AT_ONCE):
                columns = dict(zip(rows.column_names, rows.columns, strict=True))
                columns |= {name: pa.repeat(value, len(rows)) for name, value in shared.items()}
                if groups and "other_data" not in columns:
                    places = row_of.get_indexer(columns["index"].to_numpy())
                    columns |= {name: values.take(places) for name, values in groups.items()}
                absent = pa.nulls(len(rows))
                table = pa.table({name: columns.get(name, absent) for name in schema.names})
                writer.write_table(table.cast(schema))


def _writer(path: Path, schema: pa.Schema) -> ParquetWriter:
    """Few of a sample's numbers repeat, and looking for those that do would take most of the time."""
    repeating = [one.name for one in schema if not pa.types.is_floating(one.type) and one.name != "index"]
    return ParquetWriter(
        path,
        schema,
        use_dictionary=[*repeating, "level", "first_failure"],
        column_encoding={"index": "DELTA_BINARY_PACKED"},
        write_statistics=["condition"],
    )


def _stretches(columns: dict[str, np.ndarray], length: int) -> Iterator[pa.RecordBatch]:
    """NaN is stored as null."""
    for start in range(0, len(columns["index"]), length):
        taken = slice(start, start + length)
        yield pa.record_batch(
            {name: pa.array(each[taken], from_pandas=True) for name, each in columns.items()}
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
