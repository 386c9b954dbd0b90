"""Table files as named columns of text, with the line that each row came from."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from proofmark.components.data import limits
from proofmark.components.data.settings import DataSettings
from proofmark.components.data.table import NUMERAL, Table, simplified
from proofmark.components.errors import InputError, suggest
from proofmark.components.models.guards import archive_members, blamed, listed, refuse_past

Row = tuple[int, list[str]]
"""A line's number and its cells."""

_DELIMITERS = "\t;|,"
_TOP_ROWS = 50
_TOTALS = ("total", "totals", "sum", "grand total")
_QUOTED_CELL = r'(?<![^\t\n]) *"(?:[^"]++|"")*+"(?![^\t\n])'
_SPLIT_IT = "Keep only the rows and columns to test."


def read_table(paths: Sequence[Path], settings: DataSettings, of_sentences: bool = False) -> Table:
    frames, delimiters = zip(*(_read(path, settings, of_sentences) for path in paths), strict=True)
    for path, frame in zip(paths, frames, strict=True):
        if list(map(simplified, frame)) != list(map(simplified, frames[0])):
            raise InputError(f"{path} and {paths[0]} have different columns.")
        frame.columns = frames[0].columns
    return Table(pd.concat(frames, keys=map(str, paths)), settings, ";" in delimiters)


def _read(path: Path, settings: DataSettings, of_sentences: bool) -> tuple[pd.DataFrame, str]:
    with blamed(f"{path} is not a readable table"):
        refuse_past(path.stat().st_size, limits.TABLE_BYTES, f"bytes in {path}", _SPLIT_IT)
        if path.suffix.lower() == ".parquet":
            return _parquet(path), ""
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _frame(_filled(_sheet_rows(path, settings)), path, settings), ""
        with blamed(f"{path} is not {settings.encoding} text", "Save it as UTF-8, or set data.encoding."):
            text = path.read_text(settings.encoding)
        if "\0" in text:
            raise InputError(
                f"{path} is not {settings.encoding} text. Save it as UTF-8, or set data.encoding."
            )
        quoted = '"' not in text or _is_quoted(text, of_sentences)
        # A file of sentences has commas everywhere, so there its name says more than their number does.
        is_list = of_sentences and not settings.target and path.suffix.lower() in (".txt", ".tsv")
        delimiter = "\t" if is_list else _delimiter(text, quoted)
        refuse_past(
            text.count(delimiter) + text.count("\n"), limits.TABLE_CELLS, f"cells in {path}", _SPLIT_IT
        )
        rows = _text_rows(text, delimiter, strict=True, quoted=delimiter != "\t" or quoted)
        return _frame(_filled(rows), path, settings), delimiter


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet, types

    file = parquet.ParquetFile(path)
    about = file.metadata
    refuse_past(about.num_columns, limits.TABLE_COLUMNS, f"columns in {path}")
    refuse_past(about.num_rows * about.num_columns, limits.TABLE_CELLS, f"cells in {path}", _SPLIT_IT)
    unpacked = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
    refuse_past(unpacked, limits.TABLE_BYTES, f"bytes packed in {path}", _SPLIT_IT)
    if nested := [each.name for each in file.schema_arrow if types.is_nested(each.type)]:
        raise InputError(
            f"The column '{nested[0]}' of {path} is nested. Give each value a column of its own."
        )
    if not about.num_rows:
        raise InputError(f"{path} holds no samples.")
    # Read as dictionaries, a long text that repeats is held only once.
    content = parquet.read_table(path, read_dictionary=file.schema_arrow.names)
    frame = content.to_pandas().rename(columns=str)
    frame = frame.reset_index(drop=frame.index.names == [None]).astype(object)
    return frame.where(frame.notna(), "").map(_as_text).set_axis(range(1, len(frame) + 1))


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return "" if value is None else str(value).strip()


def _sheet_rows(path: Path, settings: DataSettings) -> Iterator[Row]:
    width = 0
    for line, values in enumerate(_sheet(path, settings).values, 1):
        width = max(width, len(values))
        refuse_past(line * width, limits.TABLE_CELLS, f"cells in {path}", _SPLIT_IT)
        yield line, [*map(_as_text, values), *[""] * (width - len(values))]


def _sheet(path: Path, settings: DataSettings) -> Any:
    """The sheet that is named, or the only one that has the target's column."""
    from openpyxl import load_workbook

    archive_members(path, limits.TABLE_BYTES)
    book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    words = {}
    for sheet in book:
        sheet.reset_dimensions()  # The recorded size is often wrong.
        top = islice(sheet.values, _TOP_ROWS)
        words[sheet.title] = {simplified(str(cell)) for row in top for cell in row if cell is not None}
    if settings.sheet and settings.sheet not in words:
        raise InputError(f"{path} has no sheet '{settings.sheet}'. {suggest(settings.sheet, words)}")
    filled = [name for name in words if words[name]]
    names = [name for name in filled if set(map(simplified, settings.target)) <= words[name]] or filled
    if len(names) > 1 and not settings.sheet:
        raise InputError(f"{path} has the sheets {listed(names)}. Name one in data.sheet.")
    return book[settings.sheet or next(iter(names or words))]


def _is_quoted(text: str, of_sentences: bool) -> bool:
    """Whether tab-separated text was written with quoting. Corpora are not, and their quotes are just text."""
    stray = '"' if of_sentences else r'(?<![^\t\n]) *"'
    return not re.search(stray, re.sub(_QUOTED_CELL, "", text)) and not _hides_rows(text)


def _hides_rows(text: str) -> bool:
    """Whether every line is a whole row, although a quote opens in one and closes in another."""
    widths = {line.count("\t") for line in text.split("\n") if line.strip()}
    return len(widths) == 1 and widths != {0} and any("\n" in cell for cell in re.findall(_QUOTED_CELL, text))


def _text_rows(text: str, delimiter: str, strict: bool = False, quoted: bool = True) -> Iterator[Row]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting
    )
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        if strict:
            raise ValueError(f"line {reader.line_num}: {error}") from error


def _filled(rows: Iterator[Row]) -> list[Row]:
    return [row for row in rows if any(row[1])]


def _delimiter(text: str, quoted: bool) -> str:
    """The one that cuts the most rows to the same width."""

    def regular_rows(delimiter: str) -> int:
        rows = islice(_text_rows(text[: 2**20], delimiter, quoted=delimiter != "\t" or quoted), 4 * _TOP_ROWS)
        return max(Counter(len(cells) for _, cells in rows if len(cells) > 1).values(), default=0)

    return max(_DELIMITERS, key=regular_rows)


def _frame(rows: list[Row], path: Path, settings: DataSettings) -> pd.DataFrame:
    if rows:
        refuse_past(max(len(cells) for _, cells in rows), limits.TABLE_COLUMNS, f"columns in {path}")
        rows, names = _below_header(rows, path, settings)
    if not rows:
        raise InputError(f"{path} holds no samples.")
    for line, cells in rows:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cell(s), but the table has {len(names)} columns."
            )
    if next(filter(None, rows[-1][1])).casefold().rstrip(":") in _TOTALS:
        raise InputError(f"{path}, line {rows[-1][0]} looks like a row of totals. Remove it.")
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"{path} has more than one column named '{repeated[0]}'. Rename one.")
    frame = pd.DataFrame([cells[: len(names)] for _, cells in rows], [line for line, _ in rows], names)
    for index in range(1, len(names)):
        if not names[index] and frame.iloc[:, index].ne("").any() and any(names[:index]):
            raise InputError(f"Column {index + 1} of {path} has values but no name. Name or remove it.")
    # A first column without a name holds row numbers.
    return frame.loc[:, [name not in ("", "Unnamed: 0") for name in names]]


def _below_header(rows: list[Row], path: Path, settings: DataSettings) -> tuple[list[Row], list[str]]:
    """The rows of data and the columns' names. Titles above the header are left out."""
    top = [cells for _, cells in rows[:_TOP_ROWS]]
    widest = max(sum(map(bool, cells)) for cells in top)
    wide = [index for index, cells in enumerate(top) if sum(map(bool, cells)) > widest / 2]
    asked = (*settings.target, *settings.features, *filter(None, [settings.text]))
    wanted = {simplified(name) for name in asked if not name.isdecimal()}
    named = [index for index in wide if wanted and wanted <= set(map(simplified, top[index]))]
    start = (named or wide)[0]
    header = settings.header if settings.header is not None else bool(named) or _is_header(top[start:], path)
    if not header:
        width = max(index + 1 for cells in top[start:] for index, cell in enumerate(cells) if cell)
        return rows[start:], [str(index) for index in range(width)]
    names = top[start][: max(index + 1 for index, cell in enumerate(top[start]) if cell)]
    return [row for row in rows[start + 1 :] if row[1] != top[start]], names


def _is_header(top: list[list[str]], path: Path) -> bool:
    first, *rest = top
    numerals = [cell for cell in first if NUMERAL.fullmatch(cell)]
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
