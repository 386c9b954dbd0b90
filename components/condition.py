"""What a sweep hands back: one method at one level, with a row per sample."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from proofmark.components.data.columns import Columns
from proofmark.components.settings import format_level

MAX_EXAMPLES = 1000
"""How many broken samples are kept for each condition."""


@dataclass
class Condition:
    kind: Literal["clean", "attack", "perturbation", "certificate", "study"]
    method: str
    norm: str | None = None
    level: float | None = None
    seconds: float = 0.0
    alpha: float | None = None
    """For a probabilistic certificate, which is no proof: the chance that it is wrong about a sample."""
    notes: list[str] = field(default_factory=list)
    """Warnings and substitutions that the reader must know of."""
    examples: dict[int, np.ndarray] = field(default_factory=dict)
    """Breaking inputs in the data's shape, by position in the data."""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """Results that do not fit the table, saved as one `.npz` in the run folder."""
    idle: bool = False
    """Whether it tested nothing: it changed no input, or it compares the clean answers with themselves."""
    columns: Columns = field(default_factory=Columns, repr=False, compare=False)

    def add_rows(self, position: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        """Record a batch. `columns` are the problem's, and whatever the method adds."""
        self.columns.append({"index": position} | columns)

    def add_examples(self, position: np.ndarray, x: np.ndarray) -> None:
        # Each counterexample of a certificate is the evidence of a record in the dossier.
        room = len(position) if self.kind == "certificate" else MAX_EXAMPLES - len(self.examples)
        self.examples.update(zip(position[:room].tolist(), x[:room].copy(), strict=True))

    @property
    def warnings(self) -> list[str]:
        idle = f"Level {format_level(self.level or 0)} changes nothing, so it tests nothing."
        return self.notes + [idle] * (self.idle and self.kind != "clean")

    @property
    def rows(self) -> pd.DataFrame:
        """All of `columns` as a new table."""
        return pd.DataFrame(dict(self.columns))
