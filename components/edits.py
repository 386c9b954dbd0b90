"""What an attacker may do to a sentence."""

from dataclasses import dataclass

import torch
from rapidfuzz.distance import DamerauLevenshtein
from torch import Tensor

from proofmark.components.data.sentences import decode
from proofmark.components.threat import Threat

_LAST_CODE_POINT = 0x10FFFF


@dataclass(frozen=True)
class EditThreat(Threat):
    """The sentences within `eps` edits. An edit inserts, deletes or replaces a character, or swaps two neighbours."""

    def distance(self, x: Tensor, points: Tensor) -> Tensor:
        pairs = zip(decode(x), decode(self.realise(x, points)), strict=True)
        return torch.tensor([DamerauLevenshtein.distance(*pair) for pair in pairs], dtype=torch.float64)

    def realise(self, x: Tensor, proposals: Tensor) -> Tensor:
        """Whole code points. Nothing is shortened to fit: a proposal beyond the budget is not admitted."""
        return proposals.float().nan_to_num().round().clamp(0, _LAST_CODE_POINT)

    def admits(self, x: Tensor, points: Tensor) -> Tensor:
        is_text = (points == self.realise(x, points)).all(1)
        return is_text & self.covers(self.eps, self.distance(x, points))
