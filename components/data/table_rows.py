"""Rows of text as named columns: the header is found, and the cells wait on disk."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from proofmark.components.data import limits
from proofmark.components.data.scratch import Parked
from proofmark.components.data.settings import DataSettings
from proofmark.components.data.table import TableFile, simplified
from proofmark.components.errors import InputError
from proofmark.components.models.guards import listed, refuse_past

TOP_ROWS = 50
"""How far down the header is looked for."""
_NUMERAL = re.compile(r"[-+−]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?")
_TOTALS = ("total", "totals", "sum", "grand total")


class Block(NamedTuple):
    """Rows that are not empty."""

    cells: pa.StringArray
    lines: np.ndarray
    starts: np.ndarray
    """Where each row begins among the cells."""
    widths: np.ndarray

    @classmethod
    def of(cls, lines: np.ndarray, rows: pa.ListArray) -> Block:
        ends = rows.offsets.to_numpy()
        block = cls(pc.utf8_trim_whitespace(rows.values), lines, ends[:-1], np.diff(ends))
        return block.where(block.filled_from(0))

    def where(self, chosen: np.ndarray) -> Block:
        return Block(self.cells, self.lines[chosen], self.starts[chosen], self.widths[chosen])

    def row(self, number: int) -> list[str]:
        return self.cells.slice(self.starts[number], self.widths[number]).to_pylist()

    def filled_from(self, column: int) -> np.ndarray:
        """Whether each row has any text in this column or to its right."""
        letters = np.frombuffer(self.cells.buffers()[1], np.int32)
        return letters[self.starts + self.widths] > letters[self.starts + np.minimum(column, self.widths)]

    def without(self, row: list[str]) -> Block:
        column = next(index for index, cell in enumerate(row) if cell)
        rows = np.flatnonzero(self.widths == len(row))
        alike = rows[np.asarray(pc.equal(self.cells.take(self.starts[rows] + column), row[column]))]
        return self.where(~np.isin(np.arange(len(self.lines)), [n for n in alike if self.row(n) == row]))


def as_columns(blocks: Iterator[Block], path: Path, settings: DataSettings) -> TableFile:
    names, body = _below_header(blocks, path, settings)
    stored, lines, last = [], [], []
    for block in (each for each in body if len(each.lines)):
        if (odd := (block.widths < len(names)) | block.filled_from(len(names))).any():
            line, width = block.lines[odd][0], block.widths[odd][0]
            raise InputError(
                f"{path}, line {line} has {width} cell(s), but the table has {len(names)} columns."
            )
        stored.append(_stored(block, len(names)))
        lines.append(block.lines)
        last = block.row(-1)
    if not stored:
        raise InputError(f"{path} holds no samples.")
    if next(filter(None, last)).casefold().rstrip(":") in _TOTALS:
        raise InputError(f"{path}, line {lines[-1][-1]} looks like a row of totals. Remove it.")

    def read(index: int) -> pa.ChunkedArray:
        return pa.chunked_array([column(index) for column in stored])

    return TableFile(path, _named(names, read, path), np.concatenate(lines), read)


def _stored(block: Block, width: int) -> Callable[[int], pa.StringArray]:
    """Gives each column."""
    count, by_column = len(block.lines), block.cells.take((block.starts + np.arange(width)[:, None]).ravel())
    _, offsets, text = by_column.buffers()
    ends, letters = Parked(np.frombuffer(offsets, np.int32)), Parked(np.frombuffer(text, np.uint8))

    def column(index: int) -> pa.StringArray:
        own = ends[index * count : (index + 1) * count + 1]
        return pa.StringArray.from_buffers(
            count, *map(pa.py_buffer, (own - own[0], letters[own[0] : own[-1]]))
        )

    return column


def _named(names: list[str], read: Callable[[int], pa.ChunkedArray], path: Path) -> dict[str, int]:
    """A first column without a name holds row numbers."""
    refuse_repeated(names, path)
    for index in range(1, len(names)):
        if not names[index] and any(names[:index]) and pc.any(pc.not_equal(read(index), "")).as_py():
            raise InputError(f"Column {index + 1} of {path} has values but no name. Name or remove it.")
    return {name: index for index, name in enumerate(names) if name not in ("", "Unnamed: 0")}


def refuse_repeated(names: list[str], path: Path) -> None:
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"{path} has more than one column named '{repeated[0]}'. Rename one.")


def _below_header(
    blocks: Iterator[Block], path: Path, settings: DataSettings
) -> tuple[list[str], Iterator[Block]]:
    """The columns' names and the rows of data. Titles above the header are left out."""
    seen, top, lines = list[Block](), list[list[str]](), list[int]()
    while len(top) < TOP_ROWS and (block := next(blocks, None)):
        refuse_past(block.widths.max(initial=0), limits.TABLE_COLUMNS, f"columns in {path}")
        rows = range(min(len(block.lines), TOP_ROWS - len(top)))
        seen, top, lines = [*seen, block], [*top, *map(block.row, rows)], [*lines, *block.lines[rows]]
    if not top:
        raise InputError(f"{path} holds no samples.")
    start, header = _first_row(top, path, settings)
    body = (block.where(block.lines >= lines[start]) for block in chain(seen, blocks))
    shown = top[start : start + 1] if header else top[start:]
    width = max(index + 1 for cells in shown for index, cell in enumerate(cells) if cell)
    if not header:
        return [str(index) for index in range(width)], body
    return top[start][:width], (block.without(top[start]) for block in body)


def _first_row(top: list[list[str]], path: Path, settings: DataSettings) -> tuple[int, bool]:
    """Where the table begins, and whether that row names its columns."""
    widest = max(sum(map(bool, cells)) for cells in top)
    wide = [index for index, cells in enumerate(top) if sum(map(bool, cells)) > widest / 2]
    asked = (*settings.target, *settings.features, *filter(None, [settings.text]))
    wanted = {simplified(name) for name in asked if not name.isdecimal()}
    named = next((index for index in wide if wanted and wanted <= set(map(simplified, top[index]))), None)
    start = wide[0] if named is None else named
    if settings.header is not None:
        return start, settings.header
    return start, named is not None or _is_header(top[start:], path)


def _is_header(top: list[list[str]], path: Path) -> bool:
    first, *rest = top
    numerals = [cell for cell in first if _NUMERAL.fullmatch(cell)]
    if len(numerals) > 2 and numerals == [str(index) for index in range(len(numerals))]:
        return True
    if len(numerals) == sum(map(bool, first)):
        return False
    recurs = any(
        cell and cell == other
        for row in rest
        if row != first
        for cell, other in zip(first, row, strict=False)
    )
    is_prose = len(first) == 1 and all(" " in row[0] for row in top[:2])
    if numerals or recurs or is_prose:
        raise InputError(
            f"The first row of {path} ({listed(first, 4)}) may be column names or data. "
            "Set data.header to true or false."
        )
    return True
