"""The worst outputs that the verifier's interval bounds allow within a step's budget. Differentiable."""

from dataclasses import replace

import torch
from torch import Tensor

from proofmark.components.problems.classification import pick
from proofmark.components.training.session import Step
from proofmark.components.training.tracing import as_graph
from proofmark.components.verification.bounds.intervals import interval_bounds
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.graph.operators import Dense


def worst_outputs(step: Step, eps: float) -> Tensor:
    """A regressor's farthest outputs; or each class's largest lead over the true one, which serve as logits."""
    network = as_graph(step.session.network, step.x[:1])
    lower, upper = (end.to(step.x).flatten(1) for end in replace(step.threat, eps=eps).box(step.x.cpu()))
    region = Region(lower, upper)
    (source, head), *others = network.layers[-1].terms
    if step.problem.kind == "classification" and isinstance(head, Dense) and not others:
        # Bounding each difference, with the last layer folded in, is tighter than subtracting bounds.
        bounds = interval_bounds(Network(network.layers[:-1]), region)
        lower, upper = bounds.values(network.layers[source], source)
        features = Region(lower[:, None], upper[:, None])
        bias = network.layers[-1].bias
        return bias - bias[step.y, None] - features.minimum(head.weight[step.y, None] - head.weight)
    bounds = interval_bounds(network, region)
    lower, upper = bounds.lower[-1], bounds.upper[-1]
    if step.problem.kind == "regression":
        return torch.where(upper - step.y > step.y - lower, upper, lower)
    return upper.scatter(1, step.y[:, None], pick(lower, step.y)[:, None])
