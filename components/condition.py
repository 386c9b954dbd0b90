"""What a sweep hands back: one method at one level, with a row per sample."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

MAX_EXAMPLES = 1000
"""How many broken samples are kept for each condition."""
_MOST_PARTS = 64
"""A table for each small batch would take far more memory than its rows do."""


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
    _parts: list[pd.DataFrame] = field(default_factory=list, repr=False)

    def add_rows(self, position: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        """Record a batch. `columns` are the problem's, and whatever the method adds."""
        self._parts.append(pd.DataFrame({"index": position, **columns}))
        if len(self._parts) > _MOST_PARTS:
            self._parts = [self.rows]

    def add_examples(self, position: np.ndarray, x: np.ndarray) -> None:
        # Each counterexample of a certificate is the evidence of a record in the dossier.
        room = len(position) if self.kind == "certificate" else MAX_EXAMPLES - len(self.examples)
        self.examples.update(zip(position[:room].tolist(), x[:room].copy(), strict=True))

    @property
    def rows(self) -> pd.DataFrame:
        if len(self._parts) > 1:
            self._parts = [pd.concat(self._parts, ignore_index=True)]
        return self._parts[0]
