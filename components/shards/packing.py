"""Results as bytes: a zip of JSON, Arrow and NumPy files, of which none can run code."""

import json
from dataclasses import fields
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from proofmark.components.attacks.worst import Attacked
from proofmark.components.condition import Condition
from proofmark.components.shards.joining import inner

Files = dict[str, bytes]
_CLASSES: dict[str, Any] = {one.__name__: one for one in (Condition, Attacked)}
_BULK = ("examples", "arrays", "columns")


def zipped(files: Files) -> bytes:
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def unzipped(content: bytes) -> Files:
    """Raises `BadZipFile` if it is cut short or a checksum fails."""
    with ZipFile(BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def conditions_to_files(conditions: list[Condition]) -> Files:
    files = {"count": str(len(conditions)).encode()}
    for number, condition in enumerate(conditions):
        _write(condition, str(number), files)
    return files


def conditions_from_files(files: Files) -> list[Condition]:
    return [_read(str(number), files) for number in range(int(files["count"]))]


def _write(condition: Condition, stem: str, files: Files) -> None:
    held = inner(condition)
    plain = {
        field.name: getattr(condition, field.name)
        for field in fields(condition)
        if field.name not in (*_BULK, *held)
    }
    head = {
        "class": type(condition).__name__,
        "fields": plain,
        "inner": list(held),
        "examples": list(condition.examples),
        "arrays": list(condition.arrays),
    }
    files[f"{stem}.json"] = json.dumps(head, default=np.generic.item).encode()
    table = pa.record_batch(dict(condition.columns))
    with pa.ipc.new_stream(buffer := BytesIO(), table.schema) as writer:
        writer.write(table)
    files[f"{stem}.arrows"] = buffer.getvalue()
    for number, array in enumerate([np.array(list(condition.examples.values())), *condition.arrays.values()]):
        np.save(buffer := BytesIO(), array, allow_pickle=False)
        files[f"{stem}.{number}.npy"] = buffer.getvalue()
    for name, one in held.items():
        _write(one, f"{stem}.{name}", files)


def _read(stem: str, files: Files) -> Condition:
    head = json.loads(files[f"{stem}.json"])
    examples, *arrays = (
        np.load(BytesIO(files[f"{stem}.{number}.npy"])) for number in range(1 + len(head["arrays"]))
    )
    condition = _CLASSES[head["class"]](
        **head["fields"],
        **{name: _read(f"{stem}.{name}", files) for name in head["inner"]},
        examples={position: x.copy() for position, x in zip(head["examples"], examples, strict=True)},
        arrays=dict(zip(head["arrays"], arrays, strict=True)),
    )
    table = pa.ipc.open_stream(files[f"{stem}.arrows"]).read_all()
    condition.columns.append({name: table[name].to_numpy() for name in table.column_names})
    return condition
