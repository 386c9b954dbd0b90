"""The range of each output over a region: a regressor's bounds, and a classifier's dominance."""

import torch
from torch import Tensor

from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.decision import decide
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.task import Task
from proofmark.components.verification.verifier import Verifier


def output_range(
    verifier: Verifier, network: Network, region: Region, deadline: Deadline, precision: float | None
) -> tuple[Tensor, Tensor]:
    """Proven lower and upper ends. Where nothing is known they are infinite."""
    bounds = verifier.bounds(network, region, deadline.share(0.5))
    ends = torch.cat([bounds.lower[-1][0], -bounds.upper[-1][0]]).nan_to_num(
        -torch.inf, -torch.inf, -torch.inf
    )
    if precision is not None and verifier.complete:
        unit = torch.eye(network.outputs).to(ends)
        for at, weight in enumerate(torch.cat([unit, -unit])):
            share = deadline.share(1 / (len(ends) - at))
            ends[at] = _raised(verifier, network, region, weight[None], float(ends[at]), precision, share)
    return ends[: network.outputs], -ends[network.outputs :]


def _raised(
    verifier: Verifier,
    network: Network,
    region: Region,
    weight: Tensor,
    floor: float,
    precision: float,
    deadline: Deadline,
) -> float:
    """Bisect between a proven lower bound on weight·output and a value that it takes."""
    ceiling = float(network(region.project(region.centre)) @ weight[0])
    cases = weight.new_ones(1, 1, dtype=torch.bool)
    while precision < ceiling - floor < torch.inf and not deadline.passed:
        level = (floor + ceiling) / 2
        margin = network.followed_by(weight, weight.new_tensor([-level]))
        # A point below the level is no claim about the model: it only steers the search.
        outcome = decide(
            verifier, Task(margin, region, cases, lambda points: points[:1], deadline.share(0.5))
        )
        floor, ceiling = (level, ceiling) if outcome.verdict == "unsat" else (floor, level)
    return floor
