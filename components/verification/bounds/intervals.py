"""Interval bounds (Gowal 2018), and the record of bounds that every method fills."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.graph.activations import ROUNDING
from proofmark.components.verification.graph.network import Layer, Network


@dataclass
class Bounds:
    """For each layer so far: bounds on its z, shaped like the region's."""

    lower: list[Tensor]
    upper: list[Tensor]
    slack: list[Tensor]
    """An allowance for our own rounding in the layer's sum. Every bound that passes the layer pays it."""

    @classmethod
    def of_input(cls, region: Region) -> Bounds:
        return cls([region.lower], [region.upper], [torch.zeros_like(region.lower)])

    def changed(self, change: Callable[[Tensor], Tensor]) -> Bounds:
        return Bounds(*([change(entry) for entry in part] for part in (self.lower, self.upper, self.slack)))

    def extend(self, network: Network) -> None:
        """Add the next layer's interval bounds."""
        layer = network.layers[len(self.lower)]
        middle = layer.bias.expand(*self.lower[0].shape[:-1], -1)
        radius, size = torch.zeros_like(middle), middle.abs()
        for source, operator in layer.terms:
            lower, upper = self.values(network.layers[source], source)
            middle = middle + operator.forward((lower + upper) / 2)
            spread = operator.absolute.forward(torch.stack([(upper - lower) / 2, upper.maximum(-lower)]))
            radius, size = radius + spread[0], size + spread[1]
        slack = ROUNDING * size if layer.error is None else ROUNDING * size + layer.error
        self.lower.append(middle - radius - slack)
        self.upper.append(middle + radius + slack)
        self.slack.append(slack)
        if layer.window is not None:
            source, index = layer.window
            self.narrow(
                -1, *(end[..., index].amax(-1) for end in self.values(network.layers[source], source))
            )

    def values(self, layer: Layer, at: int) -> tuple[Tensor, Tensor]:
        """Bounds after the activation."""
        return layer.activate(self.lower[at]), layer.activate(self.upper[at])

    def narrow(self, at: int, lower: Tensor, upper: Tensor) -> None:
        """Keep the tighter of two sound bounds. NaN says nothing."""
        self.lower[at], self.upper[at] = self.lower[at].fmax(lower), self.upper[at].fmin(upper)


def interval_bounds(network: Network, region: Region) -> Bounds:
    bounds = Bounds.of_input(region)
    for _ in network.layers[1:]:
        bounds.extend(network)
    return bounds
