"""A table's columns as numbers, names or times, however they are spelt."""

import re
import unicodedata
import warnings
from functools import cached_property

import numpy as np
import pandas as pd

from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError, suggest
from proofmark.components.models.guards import listed

MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none")
NUMERAL = re.compile(r"[-+−]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?")
_TRUTH = {"false": "0", "true": "1"}
_SPACES = "' ’\u00a0\u202f"
_NUMBER = {
    mark: rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}{_SPACES}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
    "(e[-+]?[0-9]+)?"
    for mark, other in (".,", ",.")
}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_QUANTITY = (
    rf"[-+(=\"'$€£¥ ]*\d[-+\d.,:/{_SPACES}t]*[%$€£¥)\"]? ?(°?[a-z]{{1,3}})?|-?inf"
    rf"|.*\d[-. ]+{_MONTH}[-., ]+\d.*|.*{_MONTH}[-. ]+\d.*"
)
"""Numbers with a unit, and dates: text that must not pass for a category unasked."""


def folded(name: str) -> str:
    """A name without the differences that do not make it another name."""
    return unicodedata.normalize("NFKC", name).casefold()


def simplified(name: str) -> str:
    """A column's name without the case and punctuation that exporters change."""
    return re.sub(r"[\W_]+", "", folded(name)) or name


class Table:
    def __init__(self, cells: pd.DataFrame, settings: DataSettings, semicolons: bool) -> None:
        """`cells` is text, indexed by file and line."""
        self._cells, self._settings, self._semicolons = cells, settings, semicolons
        self.columns: list[str] = list(cells.columns)

    def __len__(self) -> int:
        return len(self._cells)

    def column(self, name: str) -> str:
        """The file's own spelling of a column's name."""
        if name in self.columns:
            return name
        alike = [each for each in self.columns if simplified(each) == simplified(name)]
        if len(alike) == 1:
            return alike[0]
        if name.isdecimal() and int(name) < len(self.columns):
            return self.columns[int(name)]
        advice = suggest(name, self.columns) if len(self.columns) <= 30 else f"It has {listed(self.columns)}."
        raise InputError(f"{self._cells.index[0][0]} has no column '{name}'. {advice}")

    def text(self, column: str) -> np.ndarray:
        return self._cells[column].to_numpy(object)

    def origins(self) -> list[str]:
        """The file of each row."""
        return list(self._cells.index.get_level_values(0))

    def refusal(self, column: str, bad: np.ndarray, what: str) -> InputError:
        """An error that points at the first bad cell."""
        row = int(np.argmax(bad))
        (file, line), cell = self._cells.index[row], self._cells[column].iloc[row]
        return InputError(f"{file}, line {line}: '{cell[:60]}' in the column '{column}' {what}")

    def holds_numbers(self, column: str, quantities: bool = True) -> bool:
        """Whether most cells are numbers or, with `quantities`, look as if they were meant to be."""
        cells = self._plain(column).dropna()
        pattern = "|".join([*_NUMBER.values(), *([_QUANTITY] if quantities else [])])
        return bool(cells.str.fullmatch(pattern).sum() >= len(cells) / 2)

    def numbers(self, column: str) -> np.ndarray:
        """Float64, with NaN for a missing cell."""
        cells, mark = self._plain(column), self._decimal_mark(column)
        if (bad := (cells.notna() & ~cells.str.fullmatch(_NUMBER[mark], na=False)).to_numpy()).any():
            cure = "Correct it, or list the column in data.categorical or data.drop."
            raise self.refusal(column, bad, f"is not a plain number. {cure}")
        digits = cells.str.replace(f"[^-+e0-9{mark}]", "", regex=True).str.replace(",", ".")
        values = digits.to_numpy(object, na_value="nan").astype(float)
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            raise self.refusal(column, huge, "is too large for float32.")
        return values

    def names(self, column: str) -> np.ndarray:
        """The text, where spellings that differ only in case have become the commonest of them."""
        cells = self._cells[column]
        counts = cells.value_counts().sort_index().sort_values(kind="stable")
        commonest = {folded(name): name for name in counts.index}
        return cells.map({name: commonest[folded(name)] for name in counts.index}).to_numpy(object)

    def values(self, column: str) -> np.ndarray:
        """Numbers if every cell is one, and otherwise names."""
        if self._marks(column) and self._plain(column).notna().all():
            numbers = self.numbers(column)
            return (
                numbers.astype(np.int64) if ((numbers % 1 == 0) & (abs(numbers) < 2**53)).all() else numbers
            )
        return self.names(column)

    def times(self, column: str) -> np.ndarray:
        """Numbers as they are, and dates as seconds."""
        if (missing := self._plain(column).isna().to_numpy()).any():
            raise self.refusal(column, missing, "is missing, but every row needs a time.")
        if self._marks(column) and not self._settings.date_format:
            return self.numbers(column)
        cells = self._cells[column]
        readings = [
            pd.to_datetime(cells, format=each, errors="coerce", utc=True)
            for each in self._date_formats(column)
        ]
        whole = [each for each in readings if each.notna().all()]
        cure = "Set data.date_format, such as %d/%m/%Y."
        if not whole:
            bad = min((each.isna().to_numpy() for each in readings), key=np.sum)
            raise self.refusal(column, bad, f"is not a date like the others. {cure}")
        if (differs := (whole[0] != whole[-1]).to_numpy()).any():
            raise self.refusal(column, differs, f"may have the day or the month first. {cure}")
        return (whole[0] - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()

    def seconds_of_day(self, column: str) -> np.ndarray:
        if self._marks(column):
            seconds = self.numbers(column) * 3600
        else:
            clock = pd.to_datetime(self._cells[column], format="mixed", errors="coerce")
            seconds = (clock - clock.dt.normalize()).dt.total_seconds().to_numpy()
        if (bad := ~((seconds >= 0) & (seconds <= 86400))).any():
            raise self.refusal(column, bad, "is not an hour or a time of day.")
        return seconds

    def _date_formats(self, column: str) -> list[str]:
        first = self._cells[column].iloc[0]
        if self._settings.date_format:
            return [self._settings.date_format]
        with warnings.catch_warnings(action="ignore"):
            orders = [False] if re.match(r"\d{4}", first) else [False, True]
            guesses = [pd.tseries.api.guess_datetime_format(first, dayfirst=order) for order in orders]
        return ["ISO8601", *filter(None, guesses)]

    def _plain(self, column: str) -> pd.Series:
        """Lower-case cells, with truth values as 0 and 1, and missing ones as NA."""
        cells = self._cells[column].astype("string").str.lower().str.replace("−", "-")
        return cells.replace(_TRUTH).mask(cells.isin(MISSING))

    def _marks(self, column: str) -> set[str]:
        """The decimal marks with which the whole column reads as numbers."""
        cells = self._plain(column).dropna()
        return {mark for mark, pattern in _NUMBER.items() if cells.str.fullmatch(pattern).all()}

    @cached_property
    def _marks_in_use(self) -> set[str]:
        return {mark for marks in map(self._marks, self.columns) if len(marks) == 1 for mark in marks}

    def _decimal_mark(self, column: str) -> str:
        if self._settings.decimal:
            return self._settings.decimal
        cells, marks = self._plain(column), self._marks(column)
        if not marks:
            return max(_NUMBER, key=lambda mark: cells.str.fullmatch(_NUMBER[mark]).sum())
        marked = cells.str.contains("[.,]", na=False).to_numpy(bool)
        if len(marks) == 1 or not marked.any():
            return max(marks)
        if len(self._marks_in_use) == 1:
            return max(self._marks_in_use)
        if self._semicolons or "," in self._marks_in_use or cells.str.contains(",").any():
            raise self.refusal(
                column, marked, "may hold decimals or thousands. Set data.decimal to '.' or ','."
            )
        return "."
