"""Whether each answer is still the clean one, right or wrong."""

from collections.abc import Iterable

import numpy as np

from proofmark.components.condition import Condition


def mark_stability(clean: Condition, conditions: Iterable[Condition]) -> None:
    """Give a classifier's rows the column `stable`.

    Attacks pass over a sample that is wrong already, so there it cannot count as stable.
    """
    if "prediction" not in (baseline := clean.columns):
        return
    before = np.full(baseline["index"].max() + 1, -1)
    before[baseline["index"]] = baseline["prediction"]
    for one in conditions:
        if "prediction" in (columns := one.columns) and "other_data" not in columns:
            answers = columns["prediction"]
            stable = (answers == before[columns["index"]]) & (answers >= 0)
            columns["stable"] = stable & columns["correct"] if one.kind == "attack" else stable
