"""The range of each output over a region: a regressor's bounds, and a classifier's dominance."""

from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from proofmark.components.problems.problem import Problem
from proofmark.components.problems.regression import Regression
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


def error_bounds(problem: Problem, y: Tensor, lower: np.ndarray, upper: np.ndarray) -> dict[str, np.ndarray]:
    """A regressor's columns for the worst answer that these ranges allow."""
    error = np.maximum(upper - y.numpy(), y.numpy() - lower)
    columns = cast(Regression, problem).error_columns(error)
    return columns | {"output_lower": lower[:, 0], "output_upper": upper[:, 0]}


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
        outcome = decide(
            verifier, Task(margin, region, cases, partial(_reached, margin), deadline.share(0.5))
        )
        if outcome.verdict == "unsat":
            floor = level
        else:
            ceiling = level + (outcome.witness or 0.0)
    return floor


def _reached(margin: Network, points: Tensor) -> float | None:
    """How far below the level the points get. That claims nothing about the model: it only steers the search."""
    least = float(margin(points.double()).min())
    return least if least <= 0 else None
