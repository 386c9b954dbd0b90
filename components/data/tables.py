"""Samples from tables: rows, series, windows, or the image files that a column names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from proofmark.components.data.cells import Spellings
from proofmark.components.data.dataset import Dataset, Structure, Target
from proofmark.components.data.encoding import describe, encode
from proofmark.components.data.images import IMAGE_SUFFIXES, from_image_files
from proofmark.components.data.request import Request
from proofmark.components.data.sentences import sentence_data
from proofmark.components.data.settings import DataSettings
from proofmark.components.data.table import Table
from proofmark.components.data.table_files import read_table
from proofmark.components.data.text_columns import asks_for_text, text_column
from proofmark.components.data.windows import cut_windows
from proofmark.components.errors import InputError

_NO_LABEL = ("", "?", "na", "n/a", "#n/a", "nan", "null")


def read_tables(paths: Sequence[Path], request: Request) -> Dataset:
    settings = request.settings
    table = read_table(paths, settings, asks_for_text(request))
    targets = [table.column(name) for name in settings.target]
    y, keep = _targets(table, targets, settings)
    if not asks_for_text(request) and (images := _image_column(table, targets, settings)):
        data = from_image_files(_image_files(table, images), None, request)
    elif text := text_column(table, targets, request):
        if (empty := table.text(text) == "").any() and settings.missing != "drop":
            raise table.refusal(text, empty, "is an empty sentence. Fill it, or set data.missing: drop.")
        data, keep = (
            sentence_data(table.text(text).tolist(), request).noting({"Text column": text}),
            keep & ~empty,
        )
    else:
        data, complete = _rows(table, targets, request)
        keep &= complete | (settings.missing != "drop")
    group = table.values(table.column(settings.keep_together)) if settings.keep_together else None
    data = replace(
        data,
        y=y,
        labels="numbers" if targets else "none",
        targets=tuple(Target(name, 0) for name in targets),
        groups={name: table.values(table.column(name)) for name in settings.groups},
        structure=Structure(group=group, time=_times(table, settings)),
        files=(*paths, *data.files),
    )
    if not keep.any():
        raise InputError("Every row has a missing cell, so data.missing: drop leaves none.")
    if not keep.all():
        data = data.noting(warnings=[f"Left out {(~keep).sum():,} row(s) with missing cells."])
    return cut_windows(data, settings.window, keep) if settings.window else data.subset(np.flatnonzero(keep))


def _targets(table: Table, columns: list[str], settings: DataSettings) -> tuple[np.ndarray, np.ndarray]:
    """The labels or values, and which rows have them."""
    found, present = [], np.ones(len(table), bool)
    categorical = set(map(table.column, settings.categorical))
    for column in columns:
        numeric = column not in categorical and table.holds_numbers(column, quantities=False)
        values = table.numbers(column) if numeric else table.names(column)
        missing = np.isnan(values) if numeric else _lacks_label(table.spellings(column))
        if missing.any() and settings.missing != "drop":
            raise table.refusal(column, missing, "is a missing target. Fill it, or set data.missing: drop.")
        found.append(values)
        present &= ~missing
    return np.stack(found, 1) if found else np.zeros(len(table), np.int64), present


def _lacks_label(spellings: Spellings) -> np.ndarray:
    return spellings.by_row(spellings.texts.str.lower().isin(_NO_LABEL))


def _rows(table: Table, targets: list[str], request: Request) -> tuple[Dataset, np.ndarray]:
    settings = request.settings
    # A forecast reads the past of its own target.
    forecast = settings.window and settings.window.horizon
    aside = [
        *settings.drop,
        *settings.time,
        *filter(None, [settings.keep_together]),
        *([] if forecast else targets),
    ]
    others = set(map(table.column, aside))
    columns = [table.column(name) for name in settings.features] or [
        c for c in table.columns if c not in others
    ]
    x, features, complete, notes = encode(table, columns, request)
    if not forecast and (leaked := {table.column(each.column) for each in features} & set(targets)):
        raise InputError(f"The column '{min(leaked)}' is both the target and an input of the model.")
    kind = settings.kind or (request.like.kind if request.like else "table")
    if kind == "image":
        raise InputError("data.kind is image, but no column holds paths of images. Name it in data.image.")
    data = Dataset(
        "table",
        x.shape[1:],
        np.arange(len(table)),
        np.zeros(len(table)),
        x.__getitem__,
        warnings=tuple(notes),
    )
    if kind == "table" or settings.window:
        told = settings.features or request.signature.features or request.signature.columns or request.like
        assumed = not (told or request.from_scratch)
        return replace(data, features=features, facts=describe(features), order_assumed=assumed), complete
    if text := [each.column for each in features if each.categories]:
        raise InputError(f"Each row is read as a series, but '{text[0]}' holds text. List it in data.drop.")
    return replace(data, kind="series", shape=(1, x.shape[1]), read=lambda rows: x[rows][:, None]), complete


def _image_column(table: Table, targets: list[str], settings: DataSettings) -> str | None:
    if settings.image:
        return table.column(settings.image)
    others = {*targets, *map(table.column, settings.drop)}
    columns = [
        each
        for each in table.columns
        if each not in others and (each in settings.features or not settings.features)
    ]
    found = [each for each in columns if table.first(each).lower().endswith(IMAGE_SUFFIXES)]
    if len(found) > 1:
        raise InputError(f"Both '{found[0]}' and '{found[1]}' hold paths of images. Name one in data.image.")
    return found[0] if found and settings.kind in (None, "image") else None


def _image_files(table: Table, column: str) -> list[Path]:
    """Relative paths start at the table's own folder."""
    cells = zip(table.origins(), table.text(column), strict=True)
    files = [origin.parent / cell.replace("\\", "/") for origin, cell in cells]
    if (absent := np.array([not file.is_file() for file in files])).any():
        raise table.refusal(column, absent, "is not a file. Relative paths start at the table's folder.")
    return files


def _times(table: Table, settings: DataSettings) -> np.ndarray | None:
    if not settings.time:
        return None
    day, *clock = map(table.column, settings.time)
    if clock and table.holds_numbers(day, quantities=False) and not settings.date_format:
        raise InputError(f"With two time columns, '{day}' must hold dates. If it does, set data.date_format.")
    return table.times(day) + (table.seconds_of_day(clock[0]) if clock else 0)
