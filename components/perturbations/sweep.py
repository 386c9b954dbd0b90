"""One perturbation over a whole data set and its list of levels."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import chain, product
from time import perf_counter

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Batch
from proofmark.components.errors import Unsupported
from proofmark.components.grouping import grouped
from proofmark.components.perturbations.disturbance import Disturbance
from proofmark.components.perturbations.draws import Draws
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.progress import progress
from proofmark.components.subject import Subject


def bind(perturbation: Perturbation, subject: Subject, seed: int, scene: Scene | None = None) -> Disturbance:
    scene = scene or Scene(subject.data)
    return Disturbance(perturbation, scene, seed, subject.model.normalisation, subject.device)


def sweep_perturbation(
    perturbation: Perturbation, subject: Subject, seed: int, scene: Scene | None = None
) -> list[Condition]:
    """A condition per level. A sample's randomness depends only on the seed, the repeat and its position."""
    disturbance = bind(perturbation, subject, seed, scene)
    levels = disturbance.perturbation.levels
    conditions = {level: Condition("perturbation", perturbation.label, level=level) for level in levels}
    sweep = _sweep_weights if isinstance(perturbation, WeightPerturbation) else _sweep_inputs
    with progress(perturbation.label, len(subject.data) * len(levels) * disturbance.repeats) as advance:

        def record(level: float, repeat: int, batch: Batch, outputs: Tensor, started: float) -> None:
            columns = subject.problem.columns(outputs, batch.y)
            numbered = {"repeat": np.full(len(outputs), repeat)} if disturbance.repeats > 1 else {}
            conditions[level].add_rows(batch.position, columns | numbered)
            conditions[level].seconds += perf_counter() - started
            advance(len(outputs))

        effective = sweep(disturbance, subject, seed, record)
    for level in set(levels) - effective - {0}:
        conditions[level].idle = True
    return list(conditions.values())


def mark_first_failures(clean: Condition, conditions: Sequence[Condition]) -> None:
    """Give each row the lowest level at which its sample is wrong in any repeat: 0 if clean, infinite if never."""
    for own in grouped(conditions, lambda one: one.method).values():
        first = np.full(clean.columns["index"].max() + 1, np.inf)
        for one in (clean, *own):
            wrong = one.columns["index"][~one.columns["correct"]]
            first[wrong] = np.minimum(first[wrong], one.level or 0)
        for one in own:
            one.columns["first_failure"] = first[one.columns["index"]]


Record = Callable[[float, int, Batch, Tensor, float], None]


def _sweep_inputs(disturbance: Disturbance, subject: Subject, seed: int, record: Record) -> set[float]:
    """Each batch is read once. Returns the levels that changed something."""
    effective = set()
    for batch in subject.data.batches():
        for level, repeat in product(disturbance.perturbation.levels, range(disturbance.repeats)):
            started = perf_counter()
            moved = disturbance.moved(batch, level, repeat)
            if level not in effective and not torch.equal(moved.x, batch.x):
                effective.add(level)
            record(level, repeat, moved, subject.judge.outputs(moved.x), started)
    return effective


def _sweep_weights(disturbance: Disturbance, subject: Subject, seed: int, record: Record) -> set[float]:
    """Works on a copy of the network, so the user's model stays as it is."""
    perturbation, effective = disturbance.perturbation, set()
    network = deepcopy(subject.model.module()).to(subject.device)
    pairs = [(weight, weight.clone()) for weight in weights_of(network)]
    if not pairs:
        raise Unsupported(f"The perturbation '{perturbation.label}' finds no weight matrix in the model.")
    scores = torch.no_grad()(lambda x: network(x.to(subject.device, copy=True)).cpu())
    disturbed = replace(subject, model=replace(subject.model, scores=scores))
    for level, repeat in product(perturbation.levels, range(disturbance.repeats)):
        for number, (weight, original) in enumerate(pairs if level else ()):
            draws = Draws(seed, perturbation.method, repeat, np.array([number]), subject.device)
            weight.copy_(perturbation.apply(original[None].clone(), level, draws, disturbance.scene)[0])
            effective |= set() if torch.equal(weight, original) else {level}
        for batch in subject.data.batches():
            started = perf_counter()
            record(level, repeat, batch, (disturbed if level else subject).judge.outputs(batch.x), started)
    return effective


def weights_of(network: nn.Module) -> list[Tensor]:
    """Matrices and kernels. A converted graph keeps some of them as buffers, beside its constants."""
    parameters = (each for each in network.parameters() if each.ndim > 1)
    buffers = (each for each in network.buffers() if each.ndim == 2 and min(each.shape) > 1)
    return [each.detach() for each in chain(parameters, buffers) if each.is_floating_point()]
