"""Several networks as one function, which hides no gradient from an attack on the whole."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn


class Ensemble(nn.Module):
    weights: Tensor

    def __init__(
        self,
        members: Sequence[nn.Module],
        weights: Sequence[float],
        combine: Literal["mean", "vote"],
        graded: bool,
    ) -> None:
        super().__init__()
        self.members, self.combine, self.graded = nn.ModuleList(members), combine, graded
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32)[:, None] / sum(weights))

    def forward(self, x: Tensor) -> Tensor:
        outputs = [member(x).flatten(1) for member in self.members]
        if self.combine == "vote":
            return _median(outputs if self.graded else [_leads(logits) for logits in outputs])
        if self.graded:
            return (torch.stack(outputs, 1) * self.weights).sum(1)
        return (torch.stack(outputs, 1).log_softmax(2) + self.weights.log()).logsumexp(1)


def _leads(logits: Tensor) -> Tensor:
    """Each class's lead over the best of the others.

    The median lead is positive for a class with a majority and negative for all others. So it names what a
    count of votes does, but has gradients. Without a majority it names the class that is nearest to one.
    """
    best = logits.topk(2).values
    return logits - (best[:, :1] + best[:, 1:] - torch.maximum(logits, best[:, 1:]))


def _median(values: list[Tensor]) -> Tensor:
    rising: list[Tensor] = []
    for value in values:
        for place, other in enumerate(rising):
            rising[place], value = torch.minimum(other, value), torch.maximum(other, value)
        rising.append(value)
    return (rising[(len(rising) - 1) // 2] + rising[len(rising) // 2]) / 2
