"""The per-sample table in DebiAI's terms: samples with contexts and ground truth, and a model per condition."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from math import isfinite
from typing import Any

import numpy as np

from proofmark.components.comparison.footing import Footing
from proofmark.components.comparison.paired import Figure
from proofmark.components.errors import InputError
from proofmark.components.grouping import grouped
from proofmark.components.reporting.measured import models_of
from proofmark.components.reporting.stored import Samples, StoredRun, inside

Columns = dict[str, list[Any]]
SAMPLE = "sample"
_TRUTH = ("label", "target")
_NO_RESULT = ("index", "condition", "unit", *_TRUTH)


def plain_name(name: str) -> str:
    """DebiAI uses names as they are in addresses and as folders."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")[:90] or "run"


def samples_of(runs: Sequence[StoredRun]) -> dict[str, Columns]:
    first = runs[0]
    for run in runs:
        if not run.result.baseline:
            raise InputError(f"{run.folder} has no samples to export: it verified only VNN-LIB properties.")
        if run is not first and (reason := Footing(first).other_data(Footing(run))):
            raise InputError(f"One DebiAI project holds one set of samples. {reason}")
    clean = first.samples.columns(first.result.baseline[0].condition)
    contexts = {name: values for name, values in clean.items() if name.startswith("group_") or name == "unit"}
    truth = _cells({name: clean[name] for name in _TRUTH if name in clean}, first.samples)
    return {
        "names": {SAMPLE: list(map(str, clean["index"]))},
        "contexts": _cells({"index": clean["index"], **contexts}, first.samples),
        "groundTruth": truth,
    }


def results_of(runs: Sequence[StoredRun]) -> Iterator[dict[str, Any]]:
    """A DebiAI model for each model, condition and repeat. Its metadata holds the metrics."""
    number = 0
    for run in runs:
        for model in models_of(run.result):
            samples, owner = (
                Samples(inside(run.folder, model.folder)),
                model.name.rstrip(": ") or run.result.name,
            )
            for condition, figures in grouped(model.measurements, lambda one: one.condition).items():
                one, table = figures[0], samples.columns(condition)
                label = str(Figure(one.kind, one.method, one.norm, one.level, ""))
                metadata = {"model": owner, "condition": label, "run": run.result.mlflow_run_id}
                metadata |= {each.metric: _cell(each.value) for each in figures}
                repeat = table.get("repeat", np.zeros(len(table["index"]), int))
                for each in np.unique(repeat):
                    number += 1
                    rows = {name: values[repeat == each] for name, values in table.items()}
                    kept = {name: values for name, values in rows.items() if _is_result(name, values)}
                    yield {
                        "name": f"{number:03}_{plain_name(owner)[:30]}_{plain_name(label)[:50]}",
                        "metadata": metadata,
                        "samples": list(map(str, rows["index"])),
                        "columns": _cells(kept, samples),
                    }


def _is_result(name: str, values: np.ndarray) -> bool:
    lists = values.dtype == object and any(isinstance(cell, np.ndarray | dict) for cell in values)
    return not (lists or name in _NO_RESULT or name.startswith(("group_", "score_")))


def _cells(columns: dict[str, np.ndarray], samples: Samples) -> Columns:
    """With each class's name beside its index."""
    found = {name: list(map(_cell, values.tolist())) for name, values in columns.items()}
    names = dict(enumerate(samples.data.classes if samples.data else ()))
    for column in ("label", "prediction"):
        if names and column in found:
            found[f"{column}_name"] = list(map(names.get, found[column]))
    return found


def _cell(value: object) -> Any:
    if isinstance(value, float):
        return value if isfinite(value) else None
    return value if value is None or isinstance(value, bool | int | str) else str(value)


def kind_of(values: list[Any]) -> str:
    """DebiAI's word for a column's type."""
    first = next((value for value in values if value is not None), 0)
    return "boolean" if isinstance(first, bool) else "text" if isinstance(first, str) else "number"
