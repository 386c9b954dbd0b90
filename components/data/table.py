"""A table's columns as numbers, names or times, however they are spelt."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from proofmark.components.data.cells import (
    MISSING,
    NUMBER,
    SPACES,
    Spellings,
    as_text,
    plain_numbers,
    spellings_of,
)
from proofmark.components.data.labels import folded
from proofmark.components.data.scratch import Kept, kept
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError, suggest
from proofmark.components.models.guards import listed

_TRUTH = {"false": "0", "true": "1"}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_QUANTITY = (
    rf"[-+(=\"'$€£¥ ]*\d[-+\d.,:/{SPACES}t]*[%$€£¥)\"]? ?(°?[a-z]{{1,3}})?|-?inf"
    rf"|.*\d[-. ]+{_MONTH}[-., ]+\d.*|.*{_MONTH}[-. ]+\d.*"
)
"""Numbers with a unit, and dates: text that must not pass for a category unasked."""


def simplified(name: str) -> str:
    """A column's name without the case and punctuation that exporters change."""
    return re.sub(r"[\W_]+", "", folded(name)) or name


@dataclass(frozen=True)
class TableFile:
    path: Path
    columns: dict[str, int]
    """By name, what `read` takes."""
    lines: np.ndarray | range
    """Where each row stands in the file."""
    read: Callable[[int], pa.ChunkedArray]
    semicolons: bool = False


class Table:
    """Only one column is in memory at a time."""

    def __init__(self, files: Sequence[TableFile], settings: DataSettings) -> None:
        self._files, self._settings = files, settings
        self.columns = list(files[0].columns)
        self._places = dict(
            zip(self.columns, zip(*(f.columns.values() for f in files), strict=True), strict=True)
        )
        self._plain_numbers: dict[str, tuple[Kept, set[str]] | None] = {}
        self._latest: dict[str, Spellings] = {}

    def __len__(self) -> int:
        return sum(len(file.lines) for file in self._files)

    def column(self, name: str) -> str:
        """The file's own spelling of a column's name."""
        if name in self._places:
            return name
        alike = [each for each in self.columns if simplified(each) == simplified(name)]
        if len(alike) == 1:
            return alike[0]
        if name.isdecimal() and int(name) < len(self.columns):
            return self.columns[int(name)]
        advice = suggest(name, self.columns) if len(self.columns) <= 30 else f"It has {listed(self.columns)}."
        raise InputError(f"{self._files[0].path} has no column '{name}'. {advice}")

    def spellings(self, column: str) -> Spellings:
        if column not in self._latest:
            self._latest = {column: spellings_of(self._cells(column))}
        return self._latest[column]

    def text(self, column: str) -> np.ndarray:
        spellings = self.spellings(column)
        return spellings.by_row(spellings.texts)

    def first(self, column: str) -> str:
        return as_text(self._cells(column)[0][0].as_py())

    def origins(self) -> list[Path]:
        """The file of each row."""
        return [file.path for file in self._files for _ in file.lines]

    def refusal(self, column: str, bad: np.ndarray, what: str) -> InputError:
        """An error that points at the first bad cell."""
        row = int(np.argmax(bad))
        cell = self.text(column)[row]
        for file in self._files:
            if row < len(file.lines):
                break
            row -= len(file.lines)
        return InputError(
            f"{file.path}, line {file.lines[row]}: '{cell[:60]}' in the column '{column}' {what}"
        )

    def holds_numbers(self, column: str, quantities: bool = True) -> bool:
        """Whether most cells are numbers or, with `quantities`, look as if they were meant to be."""
        if self._as_plain_numbers(column):
            return True
        pattern = "|".join([*NUMBER.values(), *([_QUANTITY] if quantities else [])])
        filled = self.spellings(column).counts[self._plain(column).notna().to_numpy()].sum()
        return bool(self._count(column, pattern) >= filled / 2)

    def numbers(self, column: str) -> np.ndarray:
        """Float64, with NaN for a missing cell."""
        plain = self._as_plain_numbers(column)
        fits = plain and self._settings.decimal in (None, *plain[1])
        values = plain[0][:] if plain and fits else self._spelt_numbers(column)
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            raise self.refusal(column, huge, "is too large for float32.")
        return values

    def names(self, column: str) -> np.ndarray:
        """The text, where spellings of one name have become the commonest of them."""
        spellings = self.spellings(column)
        commonest = {
            folded(name): name for _, name in sorted(zip(spellings.counts, spellings.texts, strict=True))
        }
        return spellings.by_row(np.array([commonest[folded(name)] for name in spellings.texts], object))

    def values(self, column: str) -> np.ndarray:
        """Numbers if every cell is one, and otherwise names."""
        if not self._marks(column) or np.isnan(numbers := self.numbers(column)).any():
            return self.names(column)
        return numbers.astype(np.int64) if ((numbers % 1 == 0) & (abs(numbers) < 2**53)).all() else numbers

    def times(self, column: str) -> np.ndarray:
        """Numbers as they are, and dates as seconds."""
        spellings = self.spellings(column)
        if (missing := spellings.by_row(self._plain(column).isna())).any():
            raise self.refusal(column, missing, "is missing, but every row needs a time.")
        if self._marks(column) and not self._settings.date_format:
            return self.numbers(column)
        readings = [
            pd.to_datetime(spellings.texts, format=each, errors="coerce", utc=True)
            for each in self._date_formats(spellings.texts[0])
        ]
        whole = [each for each in readings if each.notna().all()]
        cure = "Set data.date_format, such as %d/%m/%Y."
        if not whole:
            bad = min((spellings.by_row(each.isna()) for each in readings), key=np.sum)
            raise self.refusal(column, bad, f"is not a date like the others. {cure}")
        if (differs := spellings.by_row(whole[0] != whole[-1])).any():
            raise self.refusal(column, differs, f"may have the day or the month first. {cure}")
        return spellings.by_row((whole[0] - pd.Timestamp(0, tz="UTC")).dt.total_seconds())

    def seconds_of_day(self, column: str) -> np.ndarray:
        if self._marks(column):
            seconds = self.numbers(column) * 3600
        else:
            spellings = self.spellings(column)
            clock = pd.to_datetime(spellings.texts, format="mixed", errors="coerce")
            seconds = spellings.by_row((clock - clock.dt.normalize()).dt.total_seconds())
        if (bad := ~((seconds >= 0) & (seconds <= 86400))).any():
            raise self.refusal(column, bad, "is not an hour or a time of day.")
        return seconds

    def _date_formats(self, first: str) -> list[str]:
        if self._settings.date_format:
            return [self._settings.date_format]
        with warnings.catch_warnings(action="ignore"):
            orders = [False] if re.match(r"\d{4}", first) else [False, True]
            guesses = [pd.tseries.api.guess_datetime_format(first, dayfirst=order) for order in orders]
        return ["ISO8601", *filter(None, guesses)]

    def _cells(self, column: str) -> list[pa.ChunkedArray]:
        return [file.read(place) for file, place in zip(self._files, self._places[column], strict=True)]

    def _as_plain_numbers(self, column: str) -> tuple[Kept, set[str]] | None:
        if column not in self._plain_numbers:
            found = plain_numbers(self._cells(column))
            self._plain_numbers[column] = found and (kept(found[0]), found[1])
        return self._plain_numbers[column]

    def _spelt_numbers(self, column: str) -> np.ndarray:
        spellings, texts, mark = self.spellings(column), self._plain(column), self._decimal_mark(column)
        if (bad := texts.notna() & ~texts.str.fullmatch(NUMBER[mark], na=False)).any():
            cure = "Correct it, or list the column in data.categorical or data.drop."
            raise self.refusal(column, spellings.by_row(bad), f"is not a plain number. {cure}")
        digits = texts.str.replace(f"[^-+e0-9{mark}]", "", regex=True).str.replace(",", ".")
        return spellings.by_row(digits.to_numpy(object, na_value="nan").astype(float))

    def _plain(self, column: str) -> pd.Series:
        """The spellings in lower case, with truth values as 0 and 1, and missing ones as NA."""
        texts = self.spellings(column).texts.astype("string").str.lower().str.replace("−", "-")
        return texts.replace(_TRUTH).mask(texts.isin(MISSING))

    def _count(self, column: str, pattern: str) -> int:
        """Of the cells that are not missing."""
        fits = self._plain(column).str.fullmatch(pattern, na=False).to_numpy(bool)
        return int(self.spellings(column).counts[fits].sum())

    def _marks(self, column: str) -> set[str]:
        """The decimal marks with which the whole column reads as numbers."""
        if plain := self._as_plain_numbers(column):
            return plain[1]
        texts = self._plain(column).dropna()
        return {mark for mark, pattern in NUMBER.items() if texts.str.fullmatch(pattern).all()}

    @cached_property
    def _marks_in_use(self) -> set[str]:
        return {mark for marks in map(self._marks, self.columns) if len(marks) == 1 for mark in marks}

    def _decimal_mark(self, column: str) -> str:
        if self._settings.decimal:
            return self._settings.decimal
        spellings, marks = self.spellings(column), self._marks(column)
        if not marks:
            return max(NUMBER, key=lambda mark: self._count(column, NUMBER[mark]))
        marked = spellings.texts.str.contains("[.,]")
        if len(marks) == 1 or not marked.any():
            return max(marks)
        if len(self._marks_in_use) == 1:
            return max(self._marks_in_use)
        semicolons = any(file.semicolons for file in self._files)
        if semicolons or "," in self._marks_in_use or spellings.texts.str.contains(",").any():
            cure = "Set data.decimal to '.' or ','."
            raise self.refusal(column, spellings.by_row(marked), f"may hold decimals or thousands. {cure}")
        return "."
