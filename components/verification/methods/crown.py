"""CROWN bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.verification.bounds.intervals import Bounds
    from proofmark.components.verification.bounds.region import Region
    from proofmark.components.verification.deadline import Deadline
    from proofmark.components.verification.graph.network import Network


class Crown(Verifier):
    """Linear bounds carried back to the input (Zhang 2018)."""

    method: str = "crown"
    starts_with: ClassVar[str | None] = "crown"

    def bounds(self, network: Network, region: Region, deadline: Deadline) -> Bounds:
        from proofmark.components.verification.bounds.crown import crown_bounds

        return crown_bounds(network, region, deadline)
