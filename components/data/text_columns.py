"""Which column of a table holds its sentences."""

import numpy as np

from proofmark.components.data.request import Request
from proofmark.components.data.table import Table
from proofmark.components.errors import InputError
from proofmark.components.models.guards import listed


def asks_for_text(request: Request) -> bool:
    settings, like = request.settings, request.like
    return bool(
        settings.text or settings.kind == "text" or request.signature.text or (like and like.kind == "text")
    )


def text_column(table: Table, targets: list[str], request: Request) -> str | None:
    """Unless text is asked for, only a table whose one input is plainly prose has such a column."""
    settings, signature = request.settings, request.signature
    if settings.text:
        if (column := table.column(settings.text)) in targets:
            raise InputError(f"The column '{column}' is both the target and the text.")
        return column
    named = (*settings.drop, *settings.groups, *settings.time, *filter(None, [settings.keep_together]))
    aside = {*targets, *map(table.column, named)}
    columns = [*map(table.column, settings.features)] or [each for each in table.columns if each not in aside]
    if not asks_for_text(request):
        may_be = list(signature.columns.values()) == [True] or not (signature.shape or request.from_scratch)
        undecided = may_be and not (
            settings.kind or settings.categorical or settings.categories or request.like
        )
        return columns[0] if undecided and len(columns) == 1 and _is_prose(table.text(columns[0])) else None
    words = [each for each in columns if not table.holds_numbers(each)]
    found = [each for each in words if _is_prose(table.text(each))] or words
    if len(found) != 1:
        which = f"Each of {listed(found)} may hold" if found else "No column holds"
        raise InputError(
            f"{which} the sentences. Name their column in data.text, and the labels in data.target."
        )
    return found[0]


def _is_prose(cells: np.ndarray) -> bool:
    """Most cells are distinct and of several words, which categories are not."""
    return len({cell for cell in cells if " " in cell}) > len(cells) / 2
