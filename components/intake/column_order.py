"""Whether a table's columns stand in another order than a model that does not name them takes."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, pairwise

import torch
from torch import Tensor

from proofmark.components.data.dataset import Batch
from proofmark.components.errors import InputError
from proofmark.components.grouping import grouped
from proofmark.components.intake.mistakes import is_better
from proofmark.components.models.guards import listed
from proofmark.components.subject import Subject

_FEW_COLUMNS = 16
"""Up to this many, any two are swapped. Up to `_MOST_COLUMNS`, neighbours are."""
_MOST_COLUMNS = 100


def refuse_other_order(subject: Subject, probe: Batch) -> None:
    """If another order halves the errors, and on more samples than chance would give in so many tries."""
    data = subject.data
    if not data.order_assumed or data.labels == "predicted" or subject.model.random:
        return
    places = grouped(range(len(data.features)), lambda place: data.features[place].column)
    orders, current, found = list(_orders([*places])), _errors(subject, probe.x, probe.y), []
    for order in orders if is_better(current > 0, current < 0, len(orders)) else ():
        with suppress(InputError):  # A model may refuse input that it was not made for.
            errors = _errors(subject, probe.x[:, [at for column in order for at in places[column]]], probe.y)
            if errors.sum() < current.sum() / 2 and is_better(
                errors < current, errors > current, len(orders)
            ):
                found.append((float(errors.mean()), order))
    if found:
        error, order = min(found)
        raise InputError(
            f"The columns seem to be in another order than the model takes: on {len(current)} samples, its error "
            f"falls from {current.mean():.3g} to {error:.3g} with {listed(order, 30)}. "
            "List them in the model's order in data.features."
        )


def _orders(columns: list[str]) -> Iterator[list[str]]:
    yield from (columns[::-1], sorted(columns), columns[1:] + columns[:1], columns[-1:] + columns[:-1])
    places = range(len(columns) if len(columns) <= _MOST_COLUMNS else 0)
    for first, second in combinations(places, 2) if len(columns) <= _FEW_COLUMNS else pairwise(places):
        swapped = columns.copy()
        swapped[first], swapped[second] = columns[second], columns[first]
        yield swapped


def _errors(subject: Subject, x: Tensor, y: Tensor) -> Tensor:
    outputs = subject.model.scores(x)
    if subject.problem.graded:
        return (outputs - y).abs().mean(1).nan_to_num(torch.inf)
    return (~subject.problem.correct(outputs, y)).float()
