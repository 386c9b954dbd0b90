"""The fast copy of a network that training attacks steer by. It is made anew from the weights of each step."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from proofmark.components.attacks.passes import Footprint, has_fast_half, in_half
from proofmark.components.attacks.tape import Network, taped

_WORTH_RECORDING = 2**20
"""Bytes of a batch's activations, below which recording costs more than it saves."""


@dataclass(frozen=True)
class Steering:
    half: bool = False
    taped: bool = False

    @classmethod
    def choose(cls, network: nn.Module, x: Tensor, may_halve: bool) -> "Steering":
        """The fastest form that agrees with the network on this batch. Timing plays no part, so a run repeats."""
        footprint = Footprint.of(network.eval(), x)
        large = footprint.sample * len(x) >= _WORTH_RECORDING
        half = may_halve and (large or footprint.worth_halving) and has_fast_half(x.device)
        half = half and cls(True)._agrees(network, x)
        return cls(half, large and cls(half, True)._agrees(network, x))

    def plain(self, network: nn.Module) -> Network:
        return in_half(network) if self.half else network

    def frozen(self, network: nn.Module, x: Tensor) -> Network:
        """For many passes over one batch: batch norm is folded and the weights are cast only once."""
        plain = self.plain(network)
        return taped(plain, x[:2].clone()) if self.taped else plain

    def _agrees(self, network: nn.Module, x: Tensor) -> bool:
        try:
            points = x.clone().requires_grad_()  # All of it: a tape may fit only small batches.
            found, expected = self.frozen(network, x)(points), network(x[-3:].clone())
            torch.autograd.grad(found.sum(), points)
            error, share = (found[-3:] - expected).abs().max(), 0.05 if self.half else 1e-4
            return len(found) == len(x) and bool(error <= share * expected.abs().max())
        except Exception:  # Any operator of the user's may object to half precision or to being recorded.
            return False
