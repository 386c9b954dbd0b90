"""Zonotope bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    from proofmark.components.verification.bounds.intervals import Bounds
    from proofmark.components.verification.bounds.region import Region
    from proofmark.components.verification.deadline import Deadline
    from proofmark.components.verification.graph.network import Network


class Zonotope(Verifier):
    """Affine forms over shared symbols (DeepZ, Singh 2018)."""

    method: str = "zonotope"
    starts_with: ClassVar[str | None] = "zonotope"

    def bounds(self, network: Network, region: Region, deadline: Deadline) -> Bounds:
        from proofmark.components.verification.bounds.zonotopes import zonotope_bounds

        return zonotope_bounds(network, region, deadline)
