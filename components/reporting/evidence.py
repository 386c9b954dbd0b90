"""The per-sample table and the saved examples."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from proofmark.components.assessment.metrics import Measurement, measure
from proofmark.components.condition import Condition
from proofmark.components.subject import Subject


def save_evidence(conditions: list[Condition], subject: Subject, folder: Path) -> list[Measurement]:
    """Write `samples.parquet` and the examples, and return the measurements that they support."""
    measurements, stems = [], dict[str, int]()
    for number, condition in enumerate(conditions):
        name = re.sub(r"\W", "_", condition.method)
        stems[name] = stems.get(name, -1) + 1
        stem = f"{name}-{stems[name]}.npz"
        files = {
            "examples": _save(folder, f"examples/{stem}", _examples(condition, subject)),
            "arrays": _save(folder, f"arrays/{stem}", condition.arrays),
        }
        found = measure(condition, subject.problem.metrics)
        measurements += [one.model_copy(update={"condition": number, **files}) for one in found]
    write_samples(conditions, subject.data.groups, folder)
    return measurements


def write_samples(conditions: list[Condition], groups: dict[str, np.ndarray], folder: Path) -> None:
    subgroups = {f"group_{name}": values for name, values in groups.items()}
    tables = [
        one.rows.assign(
            condition=number, kind=one.kind, method=one.method, norm=one.norm, level=one.level, **subgroups
        )
        for number, one in enumerate(conditions)
    ]
    leading = {
        "condition": "int64",
        "kind": "string",
        "method": "string",
        "norm": "string",
        "level": "float64",
    }
    table = pd.concat(
        [pd.DataFrame({"index": np.arange(0)}).assign(**dict.fromkeys(leading)).astype(leading)]
        + [one.astype(leading) for one in tables]
    )
    table.to_parquet(folder / "samples.parquet", index=False)


def _examples(condition: Condition, subject: Subject) -> dict[str, np.ndarray]:
    if condition.kind not in ("attack", "certificate"):
        return {}
    index = sorted(condition.examples)
    x = np.array([condition.examples[position] for position in index], np.float32).reshape(
        -1, *subject.data.shape
    )
    return {"index": np.array(index, np.int64), "x": subject.model.arrange(torch.from_numpy(x)).numpy()}


def _save(folder: Path, name: str, arrays: dict[str, np.ndarray]) -> str | None:
    if not arrays:
        return None
    (folder / name).parent.mkdir(exist_ok=True)
    np.savez(folder / name, allow_pickle=False, **arrays)
    return name
