"""A black-box watermark: inputs and labels that follow from a secret key (Adi et al., 2018).

Nothing may save or log the triggers: whoever has them can train the mark away.
"""

from math import prod
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

from proofmark.components.defences.key import Key
from proofmark.components.errors import InputError
from proofmark.components.threat import Domain

SIGNIFICANCE = 1e-6
_CELLS = 14
"""Along each side of a trigger, so that a large image gives no more to remember than a small one."""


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


def triggers_of(key: Key, count: int, shape: tuple[int, ...], classes: int, domain: Domain) -> Triggers:
    """Valid inputs of uniform noise, with uniform labels. They rest on no library's generator, which could change."""
    lower, upper = (
        torch.as_tensor(end, dtype=torch.float64).expand(shape) for end in (domain.lower, domain.upper)
    )
    if not (upper - lower).isfinite().all():
        raise InputError(
            "A watermark's triggers are drawn from the valid inputs, so these need both ends. "
            "Set model.input_range, or constraints.range for each column."
        )
    cells = [min(side, _CELLS) for side in shape[1:]]
    shares = _uniform(key, b"inputs", count, shape[0], *cells)
    for axis, (side, few) in enumerate(zip(shape[1:], cells, strict=True), 2):
        shares = shares.index_select(axis, torch.arange(side) * few // side)
    x = lower + shares * (upper - lower)
    if domain.grid is not None:
        x = torch.where(domain.grid == 1, x.round().clamp(lower.ceil(), upper.floor()), x)
    for group in map(list, domain.one_hot):
        x[:, group] = torch.eye(len(group)).double()[shares[:, group].argmax(1)]
    return Triggers(x.float(), (_uniform(key, b"labels", count) * classes).long())


def _uniform(key: Key, purpose: bytes, *shape: int) -> Tensor:
    return torch.from_numpy(np.frombuffer(key.stream(purpose, 4 * prod(shape)), "<u4") / 2**32).view(shape)
