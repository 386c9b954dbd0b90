"""Delimited text as blocks of rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from proofmark.components.data import limits
from proofmark.components.data.settings import DataSettings
from proofmark.components.data.table_rows import TOP_ROWS, Block
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed, refuse_past

_DELIMITERS = "\t;|,"
_QUOTED_CELL = r'(?<![^\t\n]) *"(?:[^"]++|"")*+"(?![^\t\n])'
_BLOCK_CHARACTERS = 2**20


def read_blocks(path: Path, settings: DataSettings, of_sentences: bool) -> tuple[Iterator[Block], str]:
    """The rows and their delimiter."""
    encoding, cure = settings.encoding, "Save it as UTF-8, or set data.encoding."
    # A file of sentences has commas everywhere, so there its name says more than their number does.
    is_list = of_sentences and not settings.target and path.suffix.lower() in (".txt", ".tsv")
    with blamed(f"{path} is not {encoding} text", cure), path.open(encoding=encoding) as file:
        start = next(_stretches(file), "")
        # Only text between tabs, as a single column is taken to be, is ever written without quoting.
        tabbed = is_list or "\t" in start or _delimiter(start, True) == "\t"
        has_quotes = tabbed and any('"' in text for text in chain([start], _stretches(file)))
        quoted = not has_quotes or _is_quoted(path.read_text(encoding), of_sentences)
        delimiter, lines, cells = "\t" if is_list else _delimiter(start, quoted), 0, 0
        file.seek(0)
        for text in _stretches(file):
            if "\0" in text:
                raise InputError(f"{path} is not {encoding} text. {cure}")
            lines, cells = lines + text.count("\n"), cells + text.count(delimiter)
            refuse_past(lines - 1, limits.SAMPLES, f"rows in {path}", limits.SPLIT_IT)
            refuse_past(lines + cells, limits.TABLE_CELLS, f"cells in {path}", limits.SPLIT_IT)
    return _blocks(path, encoding, delimiter, quoted or delimiter != "\t"), delimiter


def _stretches(file: IO[str]) -> Iterator[str]:
    """Of whole lines."""
    while text := file.read(_BLOCK_CHARACTERS):
        rest = file.readline(limits.LINE_CHARACTERS + 1)
        refuse_past(len(rest), limits.LINE_CHARACTERS, f"characters in a line of {file.name}")
        yield text + rest


def _blocks(path: Path, encoding: str, delimiter: str, quoted: bool) -> Iterator[Block]:
    """Text without quotes needs no parser, and is only cut."""
    done = 0
    with path.open(encoding=encoding) as file:
        for text in _stretches(file):
            lines = text.removesuffix("\n").split("\n")
            if quoted and '"' in text:
                numbers, rows = _parse(chain(io.StringIO(text), file), delimiter, done, len(lines))
            else:
                numbers = done + 1 + np.arange(len(lines))
                rows = pc.split_pattern(pa.array(lines), delimiter)
            done = int(numbers[-1])
            yield Block.of(numbers, rows)


def _parse(lines: Iterable[str], delimiter: str, done: int, count: int) -> tuple[np.ndarray, pa.ListArray]:
    """`count` lines, or more if the last cell goes on."""
    reader, numbers, rows = _reader(lines, delimiter, strict=True), [], []
    try:
        while reader.line_num < count:
            rows.append(next(reader))
            numbers.append(done + reader.line_num)
    except csv.Error as error:
        raise ValueError(f"line {done + reader.line_num}: {error}") from error
    return np.array(numbers), pa.array(rows, pa.list_(pa.string()))


def _reader(lines: Iterable[str], delimiter: str, **dialect: Any) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect)


def _is_quoted(text: str, of_sentences: bool) -> bool:
    """Whether tab-separated text was written with quoting. Corpora are not, and their quotes are just text."""
    stray = '"' if of_sentences else r'(?<![^\t\n]) *"'
    return not re.search(stray, re.sub(_QUOTED_CELL, "", text)) and not _hides_rows(text)


def _hides_rows(text: str) -> bool:
    """Whether every line is a whole row, although a quote opens in one and closes in another."""
    widths = {line.count("\t") for line in text.split("\n") if line.strip()}
    return len(widths) == 1 and widths != {0} and any("\n" in cell for cell in re.findall(_QUOTED_CELL, text))


def _delimiter(text: str, quoted: bool) -> str:
    """The one that cuts the most rows to the same width."""

    def regular_rows(delimiter: str) -> int:
        quoting = csv.QUOTE_MINIMAL if quoted or delimiter != "\t" else csv.QUOTE_NONE
        widths = Counter[int]()
        with suppress(csv.Error):
            for cells in islice(_reader(io.StringIO(text), delimiter, quoting=quoting), 4 * TOP_ROWS):
                widths[len(cells)] += len(cells) > 1
        return max(widths.values(), default=0)

    return max(_DELIMITERS, key=regular_rows)
