"""A table's columns as the numbers that a model takes."""

from collections.abc import Sequence
from itertools import groupby
from math import prod
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from proofmark.components.data import limits
from proofmark.components.data.dataset import Feature
from proofmark.components.data.request import Request
from proofmark.components.data.table import Table, folded, simplified
from proofmark.components.errors import InputError
from proofmark.components.models.guards import listed, refuse_past


class Encoded(NamedTuple):
    x: np.ndarray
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
            parts.append(_categories(table, column, group, notes))
            continue
        values = table.numbers(column)
        if (missing := np.isnan(values)).any():
            notes += _missing_note(table, column, missing, group[0], request.settings.missing)
        parts.append(np.where(missing, group[0].fill or 0.0, values)[:, None])
        complete &= ~missing
    if not known:
        notes += _assumptions(features, request)
    return Encoded(np.concatenate(parts, 1, dtype=np.float32), features, complete, notes)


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
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        raise InputError(f"The column '{column}' is empty. List it in data.drop.")
    whole = not continuous and bool((values % 1 == 0).all())
    median = float(np.median(values))
    return Feature(column, column, "integer" if whole else "number", fill=round(median) if whole else median)


def _category_names(table: Table, column: str, request: Request) -> tuple[str, ...]:
    names = (
        np.unique(table.values(column)) if not request.signature.columns else np.unique(table.names(column))
    )
    cure = "If it is no input, list it in data.drop."
    refuse_past(len(names), limits.CATEGORIES, f"categories in the column '{column}'", cure)
    vocabulary = request.signature.vocabulary
    spelling = {folded(word): word for word in sorted(vocabulary)}
    return tuple(name if name in vocabulary else spelling.get(folded(name), name) for name in map(str, names))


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


def _categories(table: Table, column: str, group: list[Feature], notes: list[str]) -> np.ndarray:
    names = [name for feature in group for name in feature.categories]
    code = {folded(name): index for index, name in enumerate(names)}
    code |= {name: index for index, name in enumerate(names)}
    spellings = zip(table.text(column), map(str, table.values(column)), strict=True)
    codes = np.array(
        [code.get(cell, code.get(value, code.get(folded(cell), -1))) for cell, value in spellings]
    )
    if (unknown := codes < 0).any():
        refusal = table.refusal(column, unknown, f"is not one of its categories ({listed(names, 6)}).")
        if group[0].kind == "category":
            raise refusal
        notes.append(f"{refusal} In {unknown.sum():,} such row(s), none of them is set.")
    return codes[:, None] if group[0].kind == "category" else codes[:, None] == np.arange(len(names))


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
