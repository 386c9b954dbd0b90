"""Losses for attacks. A duel is a pair of classes: the one that leads, and its rival."""

import torch
from torch import Tensor

from proofmark.components.problems.classification import pick, without

ANY_OTHER = -1
"""As a duel's first class: whichever is strongest beside the rival."""
_STABILISER = 1e-12


def gain(logits: Tensor, duels: Tensor) -> Tensor:
    """How far the rival is ahead: negative while the model holds."""
    leader, rival = duels.unbind(1)
    strongest = without(logits.detach(), rival).argmax(1)
    return pick(logits, rival) - pick(logits, torch.where(leader == ANY_OTHER, strongest, leader))


def gains(logits: Tensor, duels: Tensor) -> Tensor:
    """A column for each of a sample's duels."""
    return torch.stack([gain(logits, column) for column in duels.unbind(1)], 1)


def dlr(logits: Tensor, y: Tensor) -> Tensor:
    """The difference of logits ratio, which no scaling or shift of the logits changes. Needs three classes."""
    top = logits.topk(3).values
    return (without(logits, y).amax(1) - pick(logits, y)) / (top[:, 0] - top[:, 2] + _STABILISER)


def targeted_dlr(logits: Tensor, duels: Tensor) -> Tensor:
    """Needs four classes."""
    top = logits.topk(4).values
    return gain(logits, duels) / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + _STABILISER)
