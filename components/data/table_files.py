"""Table files of each format, as columns that are read one at a time."""

import io
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from proofmark.components.data import limits
from proofmark.components.data.cells import as_text
from proofmark.components.data.settings import DataSettings
from proofmark.components.data.table import Table, TableFile, simplified
from proofmark.components.data.table_rows import TOP_ROWS, Block, as_columns, refuse_repeated
from proofmark.components.data.table_text import read_blocks
from proofmark.components.errors import InputError, suggest
from proofmark.components.models.guards import archive_members, blamed, listed, refuse_past


def read_table(paths: Sequence[Path], settings: DataSettings, of_sentences: bool = False) -> Table:
    files = [_read(path, settings, of_sentences) for path in paths]
    for file in files:
        if list(map(simplified, file.columns)) != list(map(simplified, files[0].columns)):
            raise InputError(f"{file.path} and {paths[0]} have different columns.")
    return Table(files, settings)


def _read(path: Path, settings: DataSettings, of_sentences: bool) -> TableFile:
    with blamed(f"{path} is not a readable table"):
        refuse_past(path.stat().st_size, limits.TABLE_BYTES, f"bytes in {path}", limits.SPLIT_IT)
        if path.suffix.lower() == ".parquet":
            return _parquet(path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return as_columns(iter([_sheet_rows(path, settings)]), path, settings)
        blocks, delimiter = read_blocks(path, settings, of_sentences)
        return replace(as_columns(blocks, path, settings), semicolons=delimiter == ";")


def _parquet(path: Path) -> TableFile:
    about = parquet.read_metadata(path)
    refuse_past(about.num_columns, limits.TABLE_COLUMNS, f"columns in {path}")
    refuse_past(about.num_rows, limits.SAMPLES, f"rows in {path}", limits.SPLIT_IT)
    refuse_past(about.num_rows * about.num_columns, limits.TABLE_CELLS, f"cells in {path}", limits.SPLIT_IT)
    unpacked = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
    refuse_past(unpacked, limits.TABLE_BYTES, f"bytes packed in {path}", limits.SPLIT_IT)
    schema = parquet.read_schema(path)
    if nested := [each.name for each in schema if pa.types.is_nested(each.type)]:
        raise InputError(
            f"The column '{nested[0]}' of {path} is nested. Give each value a column of its own."
        )
    if not about.num_rows:
        raise InputError(f"{path} holds no samples.")
    refuse_repeated(schema.names, path)
    # Read as dictionaries, a long text that repeats is held only once.
    file = parquet.ParquetFile(path, metadata=about, read_dictionary=schema.names)
    sources = _with_index(schema, about.num_rows)

    def read(index: int) -> pa.ChunkedArray:
        with blamed(f"{path} is not a readable table"):
            if isinstance(source := sources[index], str):
                return file.read([source]).column(0)
            return pa.chunked_array([source["start"] + source["step"] * np.arange(about.num_rows)])

    columns = {str(each if isinstance(each, str) else each["name"]): n for n, each in enumerate(sources)}
    return TableFile(path, columns, range(1, about.num_rows + 1), read)


def _with_index(schema: pa.Schema, rows: int) -> list[Any]:
    """The columns, after the named parts of a pandas index. An even one is stored only as its range."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])

    def is_column(part: Any) -> bool:
        """Tools that drop rows or columns leave pandas' description as it was."""
        if isinstance(part, str):
            return part in schema.names and not part.startswith("__index_level_")
        whole = len(range(part["start"], part["stop"], part["step"])) == rows
        return whole and part["name"] not in (None, *schema.names)

    return [*filter(is_column, index), *(name for name in schema.names if name not in index)]


def _sheet_rows(path: Path, settings: DataSettings) -> Block:
    width, rows = 0, []
    for line, values in enumerate(_sheet(path, settings).values, 1):
        width = max(width, len(values))
        refuse_past(line * width, limits.WORKBOOK_CELLS, f"cells in {path}", "Save it as CSV.")
        rows.append([*map(as_text, values), *[""] * (width - len(values))])
    return Block.of(np.arange(len(rows)) + 1, pa.array(rows, pa.list_(pa.string())))


def _sheet(path: Path, settings: DataSettings) -> Any:
    """The sheet that is named, or the only one that has the target's column."""
    from openpyxl import load_workbook

    archive_members(path, limits.WORKBOOK_BYTES)
    book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    words = {}
    for sheet in book:
        sheet.reset_dimensions()  # The recorded size is often wrong.
        top = islice(sheet.values, TOP_ROWS)
        words[sheet.title] = {simplified(str(cell)) for row in top for cell in row if cell is not None}
    if settings.sheet and settings.sheet not in words:
        raise InputError(f"{path} has no sheet '{settings.sheet}'. {suggest(settings.sheet, words)}")
    filled = [name for name in words if words[name]]
    names = [name for name in filled if set(map(simplified, settings.target)) <= words[name]] or filled
    if len(names) > 1 and not settings.sheet:
        raise InputError(f"{path} has the sheets {listed(names)}. Name one in data.sheet.")
    return book[settings.sheet or next(iter(names or words))]
