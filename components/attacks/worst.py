"""The headline: each sample's worst outcome over every attack."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from proofmark.components.assessment.metrics import WORST
from proofmark.components.assessment.outputs import ERRORS
from proofmark.components.attacks.peaks import REACH
from proofmark.components.condition import Condition
from proofmark.components.problems.structured import PEAKS
from proofmark.components.threat import Threat


@dataclass
class Attacked(Condition):
    beyond: Condition | None = None
    """All that a minimum-norm attack found, also past its own budgets."""


def worst_cases(clean: Condition, attacks: list[Condition]) -> list[Condition]:
    """A condition per norm and budget. Every example within a budget counts, wherever it was found.

    Only an untargeted attack's budgets get one: an attack on one class is no worst case.
    """
    budgets = {
        (str(one.norm), one.level)
        for one in attacks
        if one.level is not None and "reached_target" not in one.rows
    }
    beyond = [one.beyond for one in attacks if isinstance(one, Attacked) and one.beyond]
    return [
        _worst(clean, [one for one in (*attacks, *beyond) if one.norm == norm], norm, level)
        for norm, level in sorted(budgets)
    ]


def _worst(clean: Condition, attacks: list[Condition], norm: str, level: float) -> Condition:
    found = [
        one.rows[Threat.covers(level, one.rows["distance"])].assign(by=n) for n, one in enumerate(attacks)
    ]
    rows = pd.concat([*found, clean.rows.assign(by=-1, distance=float("inf"))], ignore_index=True)
    errors = [name for name in clean.rows.columns if name.startswith((*ERRORS, *PEAKS))]
    if REACH in rows:  # An example within the budget may share its row with errors from beyond it.
        rows.loc[~Threat.covers(level, rows[REACH].fillna(0)), errors] = 0
    severity = rows.get("severity", rows.get("squared_error", -rows["distance"]))
    ranked = rows.assign(severity=severity).sort_values(["correct", "severity"], ascending=[True, False])
    chosen = ranked.drop_duplicates("index").set_index("index").loc[clean.rows["index"]]
    chosen[errors] = rows.groupby("index")[errors].max().loc[chosen.index]

    worst = Condition("attack", WORST, norm, level, sum(one.seconds for one in attacks if one.level == level))
    columns = [*clean.rows.columns.drop("index"), "distance"]
    worst.add_rows(chosen.index.to_numpy(), {name: chosen[name].to_numpy() for name in columns})
    for position, by in chosen.loc[~chosen["correct"] & (chosen["by"] >= 0), "by"].items():
        if (example := attacks[by].examples.get(position)) is not None:
            worst.add_examples(np.array([position]), example[None])
    return worst
