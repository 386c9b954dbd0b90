"""Reads a run folder. It may come from anyone, so nothing in it is run and no name in it leads outside."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed
from proofmark.components.reporting.hashes import hash_value

if TYPE_CHECKING:
    from proofmark.components.assessment.estimates import View
    from proofmark.components.reporting.originals import DataRecord
    from proofmark.components.reporting.result import Result
from proofmark.components.yaml_files import read_yaml

TABLE = "samples.parquet"
DATA_KEY = b"proofmark.data"
"""Of the table's metadata: a `DataRecord`."""


def inside(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{name} leads out of the run folder {folder}.")
    return path


def read_spec(folder: Path, name: str = "spec.yaml") -> dict[str, Any]:
    """As plain data, since checking a spec would load its plugins."""
    with blamed(f"{folder / name} cannot be read"):
        if not (path := inside(folder, name)).is_file():
            raise ValueError("there is no such file")
        return dict(read_yaml(path, room=10))  # A saved spec spells out every default and path.


def hash_sections(spec: dict[str, Any]) -> dict[str, str]:
    parts: dict[str, Any] = {}
    for name, section in _with_text_keys(spec).items():
        is_list = isinstance(section, list)
        parts |= {f"{name}[{at}]": one for at, one in enumerate(section)} if is_list else {name: section}
    return {name: hash_value(part) for name, part in parts.items()}


def digest_of(result: str | bytes) -> str:
    return hash_value(json.loads(result) | {"digest": None})


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _with_text_keys(each) for key, each in value.items()}
    return list(map(_with_text_keys, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class Samples:
    """The per-sample table of a folder, read a condition at a time."""

    folder: Path

    def columns(self, condition: int) -> dict[str, np.ndarray]:
        """Those that the condition fills."""
        import pyarrow.parquet as pq

        with blamed(f"{self.folder / TABLE} cannot be read"):
            table = pq.read_table(inside(self.folder, TABLE), filters=[("condition", "=", condition)])
            if not len(table):
                raise ValueError(f"it has no rows of condition {condition}")
        filled = (name for name in table.column_names if table[name].null_count < len(table))
        return {name: table[name].to_numpy() for name in filled}

    def view(self, condition: int) -> View:
        from proofmark.components.assessment.estimates import View
        from proofmark.components.assessment.metric import Rows

        columns, units = self.columns(condition), None
        if "unit" in columns:
            units = np.zeros(columns["index"].max() + 1, int)
            units[columns["index"]] = columns["unit"]
        return View(Rows(columns), units)

    @cached_property
    def data(self) -> DataRecord | None:
        """None in a table without samples, and in the first tables of format 1."""
        import pyarrow.parquet as pq

        from proofmark.components.reporting.originals import DataRecord

        with blamed(f"{self.folder / TABLE} cannot be read"):
            text = (pq.read_schema(inside(self.folder, TABLE)).metadata or {}).get(DATA_KEY)
            return DataRecord.model_validate_json(text) if text else None


@dataclass(frozen=True)
class StoredRun:
    result: Result
    spec: dict[str, Any]
    samples: Samples

    @classmethod
    def open(cls, folder: Path) -> StoredRun:
        return cls(read_result(folder), read_spec(folder), Samples(folder))

    @property
    def folder(self) -> Path:
        return self.result.folder

    def hashes(self, role: str) -> list[str]:
        return [one.sha256 for one in self.result.inputs if one.role == role]


def read_result(folder: Path) -> Result:
    from proofmark.components.reporting.result import Result

    path = inside(folder, "result.json")
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no result.json.")
    try:
        result = Result.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format",):
            raise InputError(
                f"{path} is of format {first['input']}. This Proofmark reads format 1."
            ) from None
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged: {where and f'{where}: '}{first['msg']}.") from None
    result.folder = folder
    return result
