"""A black-box watermark: inputs and labels that follow from a secret key (Adi et al., 2018).

The key is read here, and leaves this file only as hashes. Nothing may save or log the triggers.
"""

from __future__ import annotations

from codecs import BOM_UTF8
from hashlib import sha256, shake_256
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

from proofmark.components.errors import InputError
from proofmark.components.threat import Domain

SIGNIFICANCE = 1e-6
_SHORTEST_KEY, _LONGEST_KEY = 16, 4096
_CELLS = 14
"""Along each side of a trigger. Larger blocks survive resizing, and take less to remember."""


def chance_of(matches: int, count: int, classes: int) -> float:
    """That a model which never saw the key matches this many labels, or more."""
    return float(binom.sf(matches - 1, count, 1 / classes))


def matches_needed(count: int, classes: int) -> int:
    return next(k for k in range(count + 2) if chance_of(k, count, classes) < SIGNIFICANCE)


class Triggers(NamedTuple):
    x: Tensor
    y: Tensor

    def matched(self, outputs: Tensor) -> np.ndarray:
        return ((outputs.argmax(1).cpu() == self.y) & ~outputs.isnan().any(1).cpu()).numpy()


class Key:
    """Not a dataclass, whose text would show the secret."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @classmethod
    def read(cls, path: Path) -> Key:
        try:
            with path.open("rb") as file:
                secret = file.read(_LONGEST_KEY + 1).removeprefix(BOM_UTF8).strip()
        except OSError as error:
            raise InputError(f"Cannot read the watermark's key file: {error.strerror}.") from None
        if not _SHORTEST_KEY <= len(secret) <= _LONGEST_KEY:
            raise InputError(
                f"A watermark's key has {_SHORTEST_KEY} to {_LONGEST_KEY:,} characters. "
                "Make one with: openssl rand -hex 32"
            )
        return cls(secret)

    @property
    def commitment(self) -> str:
        """Publish it before the model ships. It proves later that the key came first, and does not reveal it."""
        return sha256(b"proofmark commitment\0" + self._secret).hexdigest()

    def triggers(self, count: int, shape: tuple[int, ...], classes: int, domain: Domain) -> Triggers:
        """Valid inputs of uniform noise, and uniform labels. No library's generator is involved, so they never change."""
        lower, upper = (
            torch.as_tensor(end, dtype=torch.float64).expand(shape) for end in (domain.lower, domain.upper)
        )
        if not (upper - lower).isfinite().all():
            raise InputError(
                "A watermark's triggers are drawn from the valid inputs, so these need both ends. "
                "Set model.input_range, or constraints.range for each column."
            )
        cells = [min(side, _CELLS) for side in shape[1:]]
        shares = self._uniform(b"inputs", count, shape[0], *cells)
        for axis, (side, few) in enumerate(zip(shape[1:], cells, strict=True), 2):
            shares = shares.index_select(axis, torch.arange(side) * few // side)
        x = lower + shares * (upper - lower)
        if domain.grid is not None:
            x = torch.where(domain.grid == 1, x.round().clamp(lower.ceil(), upper.floor()), x)
        for group in map(list, domain.one_hot):
            x[:, group] = torch.eye(len(group)).double()[shares[:, group].argmax(1)]
        return Triggers(x.float(), (self._uniform(b"labels", count) * classes).long())

    def _uniform(self, purpose: bytes, *shape: int) -> Tensor:
        stream = shake_256(b"proofmark " + purpose + b"\0" + self._secret).digest(4 * prod(shape))
        return torch.from_numpy(np.frombuffer(stream, "<u4") / 2**32).view(shape)
