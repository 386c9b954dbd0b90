"""Which failures the gallery shows: samples that were right when clean, or that lost the most."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from proofmark.components.assessment.metric import Rows
from proofmark.components.grouping import grouped
from proofmark.components.perturbations.perturbation import WeightPerturbation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import bind
from proofmark.components.reporting import wording
from proofmark.components.reporting.material import Material

if TYPE_CHECKING:
    from proofmark.components.condition import Condition
    from proofmark.components.data.dataset import Batch
    from proofmark.components.subject import Subject

MOST_FAILURES, _MOST_LARGE = 12, 8
_EACH = 4
_SEVERITIES = ("severity", "squared_error")
_NAMING = ("index", "repeat", "label", "prediction")


class Failure(NamedTuple):
    condition: Condition
    clean: Batch
    """One sample."""
    changed: Batch
    outputs: tuple[Tensor, Tensor]
    """The model's answers to those two, as it gives them now."""


def harmed(clean: Condition, condition: Condition) -> pd.DataFrame:
    """The rows that the condition made fail, or made worse where errors have a size. The most telling first."""
    rows, baseline = condition.columns, clean.columns
    before = Rows(baseline, pd.Index(baseline["index"]).get_indexer(rows["index"]))
    severity = next((name for name in _SEVERITIES if name in rows and name in before), None)
    failed = ~rows["correct"]
    if "verdict" in rows:
        failed &= rows["verdict"] == "broken"
    if severity and "verdict" not in rows:
        with np.errstate(invalid="ignore"):
            harm = rows[severity] - before[severity]
        failed &= harm > 0
    else:
        harm = before["confidence"] if "confidence" in before else np.zeros(len(failed))
        failed &= before["correct"] | bool(severity)
    chosen = np.flatnonzero(failed)
    chosen = chosen[np.lexsort((-harm[chosen], ~before["correct"][chosen]))]
    return pd.DataFrame({name: rows[name][chosen] for name in _NAMING if name in rows})


def failures(material: Material) -> list[Failure]:
    """One for each cause in turn, so that the gallery shows every kind before it repeats one."""
    if material.subject is None or not material.conditions:
        return []
    compact = material.subject.data.kind == "image" and material.problem == "classification"
    finder = _Finder(material, material.subject)
    causes = [finder.of(own) for own in _causes(material)]
    in_turn = chain.from_iterable(zip(*(chain(cause, [None] * _EACH) for cause in causes), strict=False))
    found = list(islice(filter(None, in_turn), MOST_FAILURES if compact else _MOST_LARGE))
    return [one for own in grouped(found, lambda one: _cause(one.condition)).values() for one in own]


def _cause(condition: Condition) -> tuple[str, str | None]:
    return condition.kind, condition.norm or condition.method


def _causes(material: Material) -> list[list[Condition]]:
    """The conditions of each attacked norm, then those of each perturbation by its impact."""
    worst = {one.norm for one in material.conditions if one.method == "worst"}
    found = [
        one
        for one in material.conditions
        if one.examples and (one.method == "worst" or one.norm not in worst)
    ]
    found.sort(key=lambda one: (one.method != "worst", one.level or 0))
    swept = grouped(
        (one for one in material.conditions if one.kind == "perturbation" and one.level),
        lambda one: one.method,
    )
    inputs = {one.label for one in material.plan.perturbations if not isinstance(one, WeightPerturbation)}
    ranked = [swept[one.method] for one in material.ranking if one.method in inputs & swept.keys()]
    return [*grouped(found, _cause).values(), *ranked][:MOST_FAILURES]


class _Finder:
    def __init__(self, material: Material, subject: Subject) -> None:
        self._material, self._subject = material, subject
        self._scene = Scene(subject.data, material.plan.constraints)
        self._row_of = pd.Index(subject.data.position)
        self._shown = Counter[int]()

    def of(self, conditions: list[Condition]) -> Iterator[Failure]:
        """From the strongest level and the mildest in turn, each on a sample that is not yet shown if there is one."""
        clean, taken = self._material.conditions[0], set[int]()
        ends = chain.from_iterable(zip_longest(reversed(conditions), conditions))
        for condition in islice(chain(ends, conditions[-1:] * _EACH), 3 * _EACH):
            rows = harmed(clean, condition)
            if condition.kind != "perturbation":
                rows = rows[rows["index"].isin(condition.examples)]
            rows = rows[~rows["index"].isin(taken)].head(MOST_FAILURES + 1)
            if len(rows) and len(taken) < _EACH:
                row = rows.iloc[int(np.argmin([self._shown[at] for at in rows["index"]]))]
                position = int(row["index"])
                taken.add(position)
                self._shown[position] += 1
                if failure := self._replayed(condition, position, int(row.get("repeat", 0))):
                    yield failure

    def _replayed(self, condition: Condition, position: int, repeat: int) -> Failure | None:
        """None if the model gets it right this time, as a random one may."""
        subject = self._subject
        clean = subject.data.batch(self._row_of.get_indexer([position]))
        if condition.kind == "perturbation":
            perturbation = next(
                one for one in self._material.plan.perturbations if one.label == condition.method
            )
            disturb = bind(perturbation, subject, self._material.plan.seed, self._scene)
            changed = disturb.moved(clean, condition.level or 0, repeat)
        else:
            changed = clean._replace(x=torch.from_numpy(condition.examples[position])[None])
        before, after = (subject.judge.outputs(batch.x) for batch in (clean, changed))
        if subject.problem.correct(after, changed.y).all() or torch.equal(clean.x, changed.x):
            return None
        return Failure(condition, clean, changed, (before, after))


def confusions(material: Material, most: int = 3) -> list[str]:
    """Under the most harmful conditions: which class most often turns into which."""
    if not (material.subject and material.conditions and "prediction" in material.conditions[0].columns):
        return []
    names = dict(enumerate(material.subject.data.classes)) | {-1: "no answer"}
    sentences: list[str] = []
    for condition in (own[-1] for own in _causes(material) if own[-1].kind != "certificate"):
        if len(sentences) < most and len(rows := harmed(material.conditions[0], condition)):
            pairs = rows.value_counts(["label", "prediction"])
            truth, answer = (wording.short(names.get(n, str(n))) for n in pairs.index[0])
            sentences.append(
                f"Under {wording.condition_of(condition)}, {wording.counted(len(rows), 'right answer')} went wrong. "
                f"Most often “{truth}” was taken for “{answer}” ({pairs.iloc[0]:,} of them)."
            )
    return sentences
