"""Interval bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.verification.bounds.intervals import Bounds
    from proofmark.components.verification.bounds.region import Region
    from proofmark.components.verification.deadline import Deadline
    from proofmark.components.verification.graph.network import Network


class Interval(Verifier):
    """One interval per neuron (Gowal 2018): the quickest bounds, and the loosest."""

    method: str = "interval"
    starts_with: ClassVar[str | None] = "interval"

    def bounds(self, network: Network, region: Region, deadline: Deadline) -> Bounds:
        from proofmark.components.verification.bounds.intervals import interval_bounds

        return interval_bounds(network, region)
