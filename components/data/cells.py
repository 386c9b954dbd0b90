"""One column's cells, as Arrow arrays from one or more files: as numbers at once, or by their spellings."""

import re
from collections.abc import Sequence
from contextlib import suppress
from math import isnan
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none")
SPACES = "' ’\u00a0\u202f"
NUMBER = {
    mark: rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}{SPACES}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
    "(e[-+]?[0-9]+)?"
    for mark, other in (".,", ",.")
}
"""By decimal mark."""
_GLANCE = 100


class Spellings(NamedTuple):
    """Whatever is slow to find out about a cell is found once for each text."""

    texts: pd.Series
    """In the order of their first rows."""
    codes: np.ndarray
    """Each row's text."""

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes)

    def by_row(self, of_texts: pd.Series | np.ndarray) -> np.ndarray:
        return np.asarray(of_texts)[self.codes]


def as_text(value: object) -> str:
    if isinstance(value, float) and (isnan(value) or (value.is_integer() and abs(value) < 1e15)):
        return "" if isnan(value) else str(int(value))
    return "" if value is None else str(value).strip()


def spellings_of(parts: Sequence[pa.ChunkedArray]) -> Spellings:
    texts, rows = [""], []
    for part in parts:
        coded = part.dictionary_encode().unify_dictionaries().combine_chunks()
        rows.append(coded.indices.cast(pa.int32()).fill_null(-len(texts)).to_numpy() + len(texts))
        texts += map(as_text, coded.dictionary.to_pylist())
    same, distinct = pd.factorize(np.array(texts, object))
    codes, used = pd.factorize(same[np.concatenate(rows)])
    return Spellings(pd.Series(distinct[used], dtype=object), codes)


def plain_numbers(parts: Sequence[pa.ChunkedArray]) -> tuple[np.ndarray, set[str]] | None:
    """The values and the decimal marks that fit, if the cells are bare numbers with only one reading."""
    if all(pa.types.is_integer(part.type) or pa.types.is_floating(part.type) for part in parts):
        values = np.concatenate([part.to_numpy() for part in parts], dtype=float)
        return None if np.isinf(values).any() else (values, set(NUMBER))
    if not all(pa.types.is_string(part.type) for part in parts):
        return None
    cells = pa.chunked_array([chunk for part in parts for chunk in part.chunks])
    first = "".join(cells[:_GLANCE].to_pylist())
    mark, other = ",." if "," in first else ".,"
    if other in first or (found := _parsed(cells if mark == "." else _swapped(cells))) is None:
        return None
    marked = cells if mark in first else cells.filter(pc.match_substring(cells, mark))
    if not len(marked):
        return found, set(NUMBER)
    # 1.234 may be a thousand and more, but not beside 1.5.
    shown = (cell.lower() for cell in marked[:_GLANCE].to_pylist() if mark in cell)
    return None if all(re.fullmatch(NUMBER[other], cell) for cell in shown) else (found, {mark})


def _swapped(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decimal commas as points. A point, which would be a thousands mark, spoils its cell."""
    return pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")


def _parsed(cells: pa.ChunkedArray) -> np.ndarray | None:
    """With NaN for the missing cells, which are looked for only if there may be any."""
    with suppress(pa.ArrowInvalid):
        if np.isfinite(values := cells.cast(pa.float64()).to_numpy()).all():
            return values
    filled = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), None, cells)
    with suppress(pa.ArrowInvalid):
        if (
            np.isfinite(values := filled.cast(pa.float64()).to_numpy()).sum()
            == len(cells) - filled.null_count
        ):
            return values
    return None
