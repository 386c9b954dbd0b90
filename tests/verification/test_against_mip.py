"""Every method against the exact optimum of random small networks."""

from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from verification.networks import COMPLETE, METHODS, bounds_text, box, network, random_dense

from proofmark.components.verification.bounds.crown import crown_bounds
from proofmark.components.verification.bounds.tightening import tighten
from proofmark.components.verification.cores import cores_for, lanes
from proofmark.components.verification.deadline import NEVER
from proofmark.components.verification.solvers.circuit import CompiledSplitter
from proofmark.components.verification.solvers.input_split import BatchSplitter
from proofmark.components.verification.solvers.programs import Program
from proofmark.components.verification.solvers.relu_split import NeuronSplitter, Root
from proofmark.components.verification.task import Falsified, Task

SHAPES = [(2, 6, 6, 2), (3, 8, 5, 4, 2), (4, 10, 2), (3, 5, 5, 5, 5, 2)]
SEEDS = range(8)


@cache
def instance(seed):
    """A model, its input count, and the least value of Y_0 (even seeds) or of max(Y_0, Y_1) on [−1, 1]."""
    sizes = SHAPES[seed // 2 % len(SHAPES)]
    model, region = random_dense(seed, sizes), box([-1] * sizes[0], [1] * sizes[0])
    net = network(model)
    program = Program(net, crown_bounds(net, region), integer=True)
    return model, sizes[0], program.least_margin(torch.tensor([True, seed % 2 == 1]), NEVER).bound


def violation(seed, level):
    inputs = instance(seed)[1]
    return bounds_text([-1] * inputs, [1] * inputs) + "".join(
        f"(assert (<= Y_{j} {level}))" for j in range(1 + seed % 2)
    )


@pytest.mark.parametrize("seed", range(3))
def test_mip_equals_the_best_of_all_linear_pieces(seed):
    net = network(random_dense(seed, (2, 3, 3, 1)))
    layers = [(layer.terms[0][1].weight.numpy(), layer.bias.numpy()) for layer in net.layers[1:]]
    values = []
    for phases in product([0, 1], repeat=6):
        form, rows = np.eye(2, 3), []
        for (weight, bias), active in zip(layers, [*np.reshape(phases, (2, 3, 1)), 1], strict=True):
            form = weight @ form + np.outer(bias, [0, 0, 1])
            rows.append((1 - 2 * active) * form)
            form = active * form
        rows = np.vstack(rows[:2])
        result = linprog(form[0, :2], rows[:, :2], -rows[:, 2], bounds=(-1, 1))
        values += [result.fun + form[0, 2]] if result.success else []
    program = Program(net, crown_bounds(net, box([-1, -1], [1, 1])), integer=True)
    assert program.least_margin(torch.tensor([True]), NEVER).bound == pytest.approx(min(values), abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", SEEDS)
def test_verdicts_just_either_side_of_the_optimum(check, seed, method):
    model, inputs, least = instance(seed)
    below, above = (check(model, violation(seed, least + by), method, inputs).result for by in (-1e-4, 1e-4))
    assert below != "falsified"
    assert above != "proven"
    if method in COMPLETE:
        assert (below, above) == ("proven", "falsified")


def unaided_task(seed, by):
    """With no attack to hide a wrong proof."""
    model, inputs, least = instance(seed)
    net = network(model).followed_by(
        torch.eye(2).double(), torch.full((2,), -least - by, dtype=torch.float64)
    )
    cases = torch.tensor([[True, seed % 2 == 1]])
    return Task(net, box([-1] * inputs, [1] * inputs), cases, lambda points: points[0], NEVER)


def split_neurons(task):
    root = Root(task)
    if not task.proven:
        root.reduce()
        root.tighten(3)
        root.tune(10)
    return NeuronSplitter(root)


@pytest.mark.parametrize("splitter", [CompiledSplitter, BatchSplitter, split_neurons])
@pytest.mark.parametrize("seed", SEEDS)
def test_kernel_and_torch_engines_agree_with_the_optimum(seed, splitter):
    holding = splitter(unaided_task(seed, -1e-4))
    assert holding.advance(NEVER)
    assert holding.exhaustive
    task = unaided_task(seed, 1e-4)
    with pytest.raises(Falsified) as found:
        splitter(task).advance(NEVER)
    assert task.worst(task.network(found.value.witness[None].double())) < 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_inner_bounds_after_splitting_hold_the_exact_range(seed):
    net, region = network(random_dense(seed, (3, 6, 6, 4, 1))), box([-1] * 3, [1] * 3)
    loose, tight = crown_bounds(net, region), crown_bounds(net, region)
    tighten(net, region, tight, 12, NEVER)
    program = Program(net, loose, integer=True)
    lower, upper = (torch.cat(ends[2:4], 1)[0] for ends in (tight.lower, tight.upper))
    for column, low, high in zip(program.relus[6:], lower, upper, strict=True):
        assert low <= program.least(column, 1.0, NEVER).bound + 1e-6
        assert high >= -program.least(column, -1.0, NEVER).bound - 1e-6
    assert (upper - lower)[6:].sum() < 0.95 * (loose.upper[3] - loose.lower[3]).sum()


def test_threads_share_the_boxes(monkeypatch):
    monkeypatch.setattr("proofmark.components.verification.solvers.circuit.cores", lambda: 3)
    splitter = CompiledSplitter(unaided_task(6, -1e-4))
    assert splitter.advance(NEVER)
    assert splitter.exhaustive
    assert len(splitter._workers) > 1
    with pytest.raises(Falsified):
        CompiledSplitter(unaided_task(6, 1e-4)).advance(NEVER)


@pytest.mark.parametrize("by", [-1e-4, 1e-4])
def test_batches_side_by_side_reach_the_same_verdicts(monkeypatch, by):
    for module in ("bounds.batches", "bounds.tightening", "solvers.relu_split"):
        monkeypatch.setattr(f"proofmark.components.verification.{module}.shared_out", lambda count, most: 2)
    monkeypatch.setattr("proofmark.components.verification.cores.cores", lambda: 3)
    monkeypatch.setattr(Task, "offer", lambda *_: None)
    task, threads = unaided_task(6, by), torch.get_num_threads()
    with cores_for(task.network):
        assert lanes() == 3
        splitter = split_neurons(task)
        assert splitter.advance(NEVER)
    assert splitter.exhaustive == (by < 0)
    assert torch.get_num_threads() == threads
