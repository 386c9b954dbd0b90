"""Interval bounds as a sieve: a sample that they prove is not worth attacking."""

from functools import cached_property

import torch
from torch import Tensor

from proofmark.components.errors import Unsupported
from proofmark.components.problems.classification import pick, without
from proofmark.components.subject import Subject
from proofmark.components.threat import Threat
from proofmark.components.verification.bounds.intervals import interval_bounds
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.graph.importer import import_onnx
from proofmark.components.verification.graph.network import Network

_PIECE = 64
_CUSHION = 1e-2
"""As a share of the largest logit: far more than the model's own rounding, since a near miss only costs an attack."""


class Sieve:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def proven(self, threat: Threat, x: Tensor, y: Tensor) -> Tensor:
        """Gives up at the first piece that yields nothing, as with most networks."""
        proven = torch.zeros_like(y, dtype=torch.bool)
        for rows in torch.arange(len(x)).split(_PIECE) if self._network else ():
            proven[rows] = self._proves(threat, x[rows], y[rows])
            if not proven[rows].any():
                break
        return proven

    @cached_property
    def _network(self) -> Network | None:
        try:
            return import_onnx(self._subject.model.graph(), (1, *self._subject.data.shape)).network
        except Unsupported:
            return None

    def _proves(self, threat: Threat, x: Tensor, y: Tensor) -> Tensor:
        assert self._network is not None
        least, most = (end.flatten(1)[:, None] for end in threat.box(x))
        bounds = interval_bounds(self._network, Region(least, most))
        lower, upper = (end[:, 0] for end in bounds.values(self._network.layers[-1], -1))
        return pick(lower, y) - without(upper, y).amax(1) > _CUSHION * lower.abs().maximum(upper.abs()).amax(
            1
        )
