"""A table that grows by batches. All but a small one wait on disk, and are read a column at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from proofmark.components.data.scratch import SMALL_BYTES, Kept, kept

Part = Mapping[str, Kept]
_MOST_BATCHES = 64
"""Arrays for each small batch would take far more memory than their rows do."""


class Columns(Mapping[str, np.ndarray]):
    def __init__(self) -> None:
        self._stored: list[Part] = []
        self._recent: list[Part] = []
        self._recent_bytes = 0
        self._whole: dict[str, Kept] = {}
        self._names: dict[str, None] = {}

    def append(self, batch: Part) -> None:
        copies = {name: np.array(values) for name, values in batch.items()}
        self._names |= dict.fromkeys(copies)
        self._recent.append(copies)
        self._recent_bytes += sum(values.nbytes for values in copies.values())
        if self._recent_bytes > 4 * SMALL_BYTES:
            self._store()
        elif len(self._recent) > _MOST_BATCHES:
            self._merge()

    def extend(self, other: Columns) -> None:
        if other._stored:
            self._store()
            self._stored += other._stored
            self._names |= other._names
        for batch in other._recent:
            self.append(batch)

    def __setitem__(self, name: str, values: np.ndarray) -> None:
        """Once all rows are there."""
        self._whole[name], self._names[name] = kept(values), None

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        self._merge()
        return self._whole[name][:] if name in self._whole else _joined([*self._stored, *self._recent], name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def _merge(self) -> None:
        if len(self._recent) > 1:
            names = dict.fromkeys(name for batch in self._recent for name in batch)
            self._recent = [{name: _joined(self._recent, name) for name in names}]

    def _store(self) -> None:
        self._merge()
        self._stored += [{name: kept(each[:], 0) for name, each in batch.items()} for batch in self._recent]
        self._recent, self._recent_bytes = [], 0


def _joined(parts: Sequence[Part], name: str) -> np.ndarray:
    """NaN where a part lacks the column."""
    arrays = [
        each[name][:] if name in each else np.full(len(next(iter(each.values()))), np.nan) for each in parts
    ]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
