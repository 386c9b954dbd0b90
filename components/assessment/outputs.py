"""A regressor's errors by horizon and by channel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.intervals import units_of
from proofmark.components.assessment.metric import Metric, Rows
from proofmark.components.assessment.metrics import Measurement, measure
from proofmark.components.assessment.subgroups import Group
from proofmark.components.grouping import grouped

if TYPE_CHECKING:
    import numpy as np

    from proofmark.components.condition import Condition
    from proofmark.components.data.dataset import Dataset, Target

ERRORS = ("absolute_error", "squared_error")
"""The columns of the per-sample table that each part has too."""


class Part(NamedTuple):
    """The outputs of one step ahead, or of one channel."""

    by: str
    name: str
    outputs: slice

    def column(self, error: str) -> str:
        return f"{error}_{self.by}_{self.name}"


def parts_of(targets: Sequence[Target]) -> Iterator[Part]:
    """Where there are several. Steps and channels form a grid, so each part is a slice."""
    for by, names in (
        ("horizon", [one.step for one in targets]),
        ("channel", [one.channel for one in targets]),
    ):
        places = grouped(range(len(names)), [*map(str, names)].__getitem__)
        for label, (first, *rest) in places.items() if len(places) > 1 else ():
            yield Part(by, label, slice(first, max([first, *rest]) + 1, rest[0] - first if rest else 1))


def output_groups(data: Dataset) -> list[Group]:
    """What a requirement can name. Each rests on every sample."""
    return [Group((part.by,), (part.name,), data.position) for part in parts_of(data.targets)]


def by_output(conditions: Sequence[Condition], data: Dataset, metrics: Sequence[Metric]) -> list[Measurement]:
    """The first condition is the clean one. Those of studies are left out."""
    metrics = [metric for metric in metrics if getattr(metric, "column", None) in ERRORS]
    units, found = units_of(data), []
    for part in parts_of(data.targets) if metrics else ():
        clean = _view_of_part(conditions[0], part, units)
        for number, one in enumerate(conditions):
            if one.kind != "study" and part.column(ERRORS[0]) in one.columns:
                about = {"condition": number, "by": (part.by,), "group": (part.name,)}
                measured = measure(one, metrics, _view_of_part(one, part, units), clean)
                found += [each.model_copy(update=about) for each in measured]
    return found


def _view_of_part(condition: Condition, part: Part, units: np.ndarray | None) -> View:
    """With the part's errors in place of those over all outputs."""
    columns = condition.columns
    own = {name: columns[name] for name in ("index", "repeat", "target") if name in columns}
    return View(Rows(own | {error: columns[part.column(error)] for error in ERRORS}), units)
