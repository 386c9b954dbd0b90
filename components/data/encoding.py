"""A table's columns as the numbers that a model takes."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import prod
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from proofmark.components.data import limits
from proofmark.components.data.array_files import Rows, from_blocks
from proofmark.components.data.dataset import BATCH_VALUES, Feature
from proofmark.components.data.labels import folded
from proofmark.components.data.request import Request
from proofmark.components.data.scratch import Kept, kept
from proofmark.components.data.table import Table, simplified
from proofmark.components.errors import InputError
from proofmark.components.models.guards import listed, refuse_past


class Encoded(NamedTuple):
    x: Rows
    features: tuple[Feature, ...]
    complete: np.ndarray
    """Whether each row had all of its numbers."""
    warnings: list[str]


def encode(table: Table, columns: Sequence[str], request: Request) -> Encoded:
    """Encode as the training set was, or as the model asks; failing both, encode `columns`."""
    known = request.like.features if request.like else request.signature.features
    features = known or _plan(table, columns, request)
    refuse_past(
        len(table) * len(features), limits.ENCODED_VALUES, "values in the encoded table", "Drop columns."
    )
    notes: list[str] = []
    parts, complete = [], np.ones(len(table), bool)
    for name, members in groupby(features, attrgetter("column")):
        column, group = table.column(name), list(members)
        if group[0].categories:
            parts.append((group, kept(_codes(table, column, group, notes))))
            continue
        values = table.numbers(column)
        if (missing := np.isnan(values)).any():
            notes += _missing_note(table, column, missing, group[0], request.settings.missing)
        parts.append((group, kept(np.where(missing, group[0].fill or 0, values.astype(np.float32)))))
        complete &= ~missing
    if not known:
        notes += _assumptions(features, request)
    shape = len(table), len(features)
    return Encoded(from_blocks(_rows(parts, *shape), shape), features, complete, notes)


def _rows(columns: list[tuple[list[Feature], Kept]], count: int, width: int) -> Iterator[np.ndarray]:
    step = max(1, BATCH_VALUES // width)
    for start in range(0, count, step):
        block = []
        for group, column in columns:
            values = column[start : start + step].astype(np.float32)
            block.append(
                values == np.arange(len(group))[:, None] if group[0].kind == "one_hot" else values[None]
            )
        yield np.concatenate(block, dtype=np.float32).T.copy()


def describe(features: Sequence[Feature]) -> dict[str, str]:
    widths = pd.Series([each.column for each in features if each.kind == "one_hot"]).value_counts(sort=False)
    facts = {
        "Input columns": listed(dict.fromkeys(each.column for each in features), 30),
        "Whole-number columns": listed((each.column for each in features if each.kind == "integer"), 30),
        "One-hot columns": listed((f"{column} ({width})" for column, width in widths.items()), 30),
        "Category columns": listed(
            (f"{each.column} ({len(each.categories)})" for each in features if each.kind == "category"), 30
        ),
    }
    return {label: value for label, value in facts.items() if value}


def _plan(table: Table, columns: Sequence[str], request: Request) -> tuple[Feature, ...]:
    settings, inputs = request.settings, request.signature.columns
    listed_categories = {table.column(name): names for name, names in settings.categories.items()}
    categorical = {*map(table.column, settings.categorical), *listed_categories}
    continuous = set(map(table.column, settings.continuous))
    takes_text = {table.column(name): text for name, text in inputs.items()}
    if not (columns := list(takes_text) or columns):
        raise InputError("The table has no input columns left. Check data.target, features and drop.")
    features = []
    for column in columns:
        if takes_text[column] if inputs else column in categorical or not table.holds_numbers(column):
            names = listed_categories.get(column) or _category_names(table, column, request)
            features.append(Feature(column, column, "category", names))
        else:
            features.append(_number(table, column, column in continuous))
    return tuple(features if inputs or _as_codes(features, request) else _one_hot(features))


def _number(table: Table, column: str, continuous: bool) -> Feature:
    values = table.numbers(column)
    values = values[~np.isnan(values)]
    if not len(values):
        raise InputError(f"The column '{column}' is empty. List it in data.drop.")
    whole = not continuous and bool((values == values.round()).all())
    median = float(np.median(values))
    return Feature(column, column, "integer" if whole else "number", fill=round(median) if whole else median)


def _category_names(table: Table, column: str, request: Request) -> tuple[str, ...]:
    vocabulary, cure = request.signature.vocabulary, "If it is no input, list it in data.drop."
    names = np.sort(pd.unique(table.names(column) if request.signature.columns else table.values(column)))
    if request.signature.columns:  # The model may tell apart what we take for one name.
        names = np.union1d(names, [each for each in table.spellings(column).texts if each in vocabulary])
    refuse_past(len(names), limits.CATEGORIES, f"categories in the column '{column}'", cure)
    spelling = {folded(word): word for word in sorted(vocabulary)}
    known = (name if name in vocabulary else spelling.get(folded(name), name) for name in map(str, names))
    return tuple(dict.fromkeys(known))


def _as_codes(features: Sequence[Feature], request: Request) -> bool:
    settings, shape = request.settings, request.signature.shape
    if settings.categories_as or not shape or None in shape or not any(each.categories for each in features):
        return settings.categories_as == "codes"
    width = prod(filter(None, shape)) / (settings.window.length if settings.window else 1)
    if width not in (len(features), spread := len(_one_hot(features))):
        raise InputError(
            f"The model takes {width:g} values a row, but the table gives {len(features)} with categories as "
            f"codes and {spread} one-hot. Check data.target, features and drop; if the file lacks some "
            "categories, list them in data.categories."
        )
    return width != spread


def _one_hot(features: Sequence[Feature]) -> list[Feature]:
    spread = (
        [Feature(f"{each.column}={name}", each.column, "one_hot", (name,)) for name in each.categories]
        or [each]
        for each in features
    )
    return [feature for group in spread for feature in group]


def _codes(table: Table, column: str, group: list[Feature], notes: list[str]) -> np.ndarray:
    """Each row's category, or −1."""
    names = [name for feature in group for name in feature.categories]
    code = {folded(name): index for index, name in enumerate(names)}
    code |= {name: index for index, name in enumerate(names)}
    values, spellings = table.values(column), table.spellings(column)
    ways = zip(
        spellings.texts, map(str, values[np.unique(spellings.codes, return_index=True)[1]]), strict=True
    )
    codes = spellings.by_row(
        np.array(
            [code.get(cell, code.get(value, code.get(folded(cell), -1))) for cell, value in ways], np.int32
        )
    )
    if (unknown := codes < 0).any():
        refusal = table.refusal(column, unknown, f"is not one of its categories ({listed(names, 6)}).")
        if group[0].kind == "category":
            raise refusal
        notes.append(f"{refusal} In {unknown.sum():,} such row(s), none of them is set.")
    return codes


def _missing_note(table: Table, column: str, missing: np.ndarray, feature: Feature, policy: str) -> list[str]:
    if policy == "refuse" or (policy == "median" and feature.fill is None):
        raise table.refusal(column, missing, "is missing. Fill it, or set data.missing: drop.")
    note = (
        f"{missing.sum():,} missing cell(s) of '{column}' are filled with the median, {feature.fill or 0:g}."
    )
    return [f"{note} To leave such rows out, set data.missing: drop."] if policy == "median" else []


def _assumptions(features: Sequence[Feature], request: Request) -> list[str]:
    """What the model's file cannot confirm."""
    vocabulary = request.signature.vocabulary
    if request.signature.columns:
        unknown = [name for each in features for name in each.categories if name not in vocabulary]
        return [f"The model does not know the categories {listed(map(repr, unknown))}."] if unknown else []
    told = {simplified(name) for name in request.settings.categories}
    guessed = dict.fromkeys(e.column for e in features if e.categories and simplified(e.column) not in told)
    if request.from_scratch or not guessed:
        return []
    return [
        f"The model does not say how {listed(guessed, 4)} were encoded, so each stays in its place with its "
        "categories sorted. If training differed, set data.features and data.categories."
    ]
