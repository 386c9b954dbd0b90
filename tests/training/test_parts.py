"""Known answers for the losses, layers and bounds that training is made of."""

from math import pi

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from known_models import subject_for
from torch import nn

from proofmark import InputError
from proofmark.components.problems.classification import Classification
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.course import Course
from proofmark.components.training.domains import Pairs, reversed_gradient
from proofmark.components.training.layers import DropBlock, drop_rate
from proofmark.components.training.network import fresh_network
from proofmark.components.training.session import Session
from proofmark.components.training.tracing import as_graph
from proofmark.components.training.trainer import Trainer
from proofmark.components.training.worst_outputs import worst_outputs
from proofmark.conf.spec_file import load_spec, save_spec

EVEN, SKEWED = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.9, 0.1]]).log()
TRADES, FIRE = (Trainer.named(name)(eps=0.1) for name in ("trades", "fire"))
SHAPES = [(1, 8, 8), (3, 32, 20), (1, 101, 100), (1, 1, 1), (2, 24), (1, 300)]
NETWORKS = [
    ("mlp", (5,)),
    ("conv1d", (2, 9)),
    ("convnet", (2, 11, 9)),
    ("resnet", (2, 7, 6)),
    ("resnet", (2, 9)),
]


def test_trades_measures_the_divergence_from_the_clean_answer():
    assert float(TRADES.divergence(SKEWED, EVEN)) == pytest.approx(0.5108, abs=1e-4)


def test_fire_is_a_quarter_of_the_squared_fisher_rao_distance():
    for pair in ((EVEN, SKEWED), (SKEWED, EVEN)):
        assert float(FIRE.divergence(*pair)) == pytest.approx(0.2150, abs=1e-4)
        assert 2 * float(FIRE.divergence(*pair).sqrt()) == pytest.approx(0.9273, abs=1e-4)
    certain = torch.tensor([[200.0, -200.0]])
    assert 2 * float(FIRE.divergence(certain, -certain).sqrt()) == pytest.approx(pi, abs=1e-5)
    assert float(FIRE.divergence(SKEWED, SKEWED)) == 0 and FIRE.beta == 20


@given(st.lists(st.sampled_from([-200.0, -3.0, 0.0, 1e-4, 0.5, 200.0]), min_size=6, max_size=6))
def test_divergences_and_their_gradients_are_finite(values):
    logits = torch.tensor(values).reshape(2, 1, 3).requires_grad_()
    for trainer in (TRADES, FIRE):
        for pair in (logits, (logits[0], logits[0])):
            divergence = trainer.divergence(*pair)
            assert -1e-6 <= divergence < torch.inf
            assert torch.autograd.grad(divergence, logits)[0].isfinite().all()


def test_dropblock_drops_whole_blocks_and_keeps_the_mean():
    torch.manual_seed(0)
    layer, ones = DropBlock(0.1, 3), torch.ones(500, 4, 8, 8)
    assert drop_rate(0.1, 3, (8, 8)) == pytest.approx(0.01975, abs=1e-5)
    dropped = (layer(ones) == 0).float()
    assert float(layer(ones).mean()) == pytest.approx(1) and 0.08 < dropped.mean() < 0.11
    blocks = (nn.functional.avg_pool2d(dropped, 3, 1) == 1).float()
    assert torch.equal(nn.functional.max_pool2d(nn.functional.pad(blocks, [2] * 4), 3, 1), dropped)
    assert layer.eval()(ones) is ones


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["convnet", "resnet"])
def test_architectures_take_any_size_and_dropblock_acts(name, shape):
    torch.manual_seed(0)
    x = torch.rand(16, *shape)
    plain, dropping = (Architecture.named(name)(dropblock=rate).build(shape, 3) for rate in (False, True))
    assert plain(x).shape == (16, 3) and torch.equal(plain(x), plain(x))
    assert not torch.equal(dropping(x), dropping(x))


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abc")), max_size=30), st.booleans())
def test_every_lisa_pair_obeys_its_rule(samples, same_label):
    labels, domains = map(np.array, zip((0, "a"), (0, "b"), (1, "a"), *samples, strict=True))
    first, second = Pairs(labels, domains).draw(50, same_label, np.random.default_rng(0))
    assert ((labels[first] == labels[second]) == same_label).all()
    assert ((domains[first] == domains[second]) != same_label).all()


def test_the_reversed_gradient_is_minus_lambda_times_the_plain_one():
    x = torch.tensor([1.0, -2.0], requires_grad=True)
    assert torch.equal(reversed_gradient(x, 0.25), x)
    assert torch.autograd.grad(reversed_gradient(x, 0.25).square().sum(), x)[0].tolist() == [-0.5, 1.0]


@pytest.mark.parametrize(("name", "shape"), NETWORKS)
def test_trained_bounds_enclose_the_network_and_reach_every_weight(name, shape):
    random = np.random.default_rng(0)
    data = subject_for(nn.Identity(), random.random((6, *shape)), np.arange(6) % 3).data
    network, batch = fresh_network(Architecture.named(name)(), data, 0), data.batch(slice(6))
    network(batch.x)  # Gives batch norm statistics of its own.
    course = Course(data, Classification())
    step = Session(TRADES, network, course, data, torch.Generator()).step(batch, 0.02)

    def leads(x):
        return (outputs := network.eval()(x)) - outputs.gather(1, batch.y[:, None])

    assert torch.allclose(worst_outputs(step, 0), leads(batch.x), atol=1e-4)
    worst = worst_outputs(step, 0.02)
    assert (leads(step.attack(5)) <= worst + 1e-5).all()
    assert all(one.any() for one in torch.autograd.grad(step.loss(worst).sum(), list(network.parameters())))


def test_the_traced_graph_is_the_network():
    class Shared(nn.Module):
        """A sum that is read both before and after its ReLU."""

        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv2d(2, 2, 3, padding=1, groups=2), nn.Linear(8, 2, bias=False)

        def forward(self, x):
            z = self.first((x - 0.5) / 0.25)
            return self.last(nn.functional.avg_pool2d(1 - z.relu() - z, 2).flatten(1)).relu_()

    network, x = Shared(), torch.rand(20, 2, 4, 4)
    assert torch.allclose(as_graph(network, x[:1])(x.flatten(1)), network(x), atol=1e-5)
    with pytest.raises(InputError, match="max_pool2d"):
        as_graph(nn.MaxPool2d(2), x[:1])


def test_the_traced_graph_follows_another_layout_padding_and_a_single_score():
    class Moved(nn.Module):
        def __init__(self):
            super().__init__()
            self.last = nn.Linear(3 * 5 * 2, 1)

        def forward(self, x):
            x = nn.functional.pad(x.flip(1), (1, 0), value=0.5).permute(0, 2, 3, 1)[:, 1:]
            score = self.last(x.flatten(1))
            return torch.cat([torch.zeros_like(score), score], 1)

    network, x = Moved(), torch.rand(5, 2, 4, 4)
    assert torch.allclose(as_graph(network, x[:1])(x.flatten(1)), network(x), atol=1e-5)


def test_a_shared_key_goes_to_the_methods_that_have_it():
    section = {"method": ["vanilla", "pgd", "noise"], "eps": 0.1, "steps": 3, "sigma": 0.2}
    _, pgd, noise = load_spec({"train": section}).train
    assert (pgd.steps, noise.sigma) == (3, 0.2) and load_spec({"train": None}).train == ()
    with pytest.raises(InputError, match="beta"):
        load_spec({"train": section | {"beta": 1}})


def test_several_methods_share_the_section_and_survive_saving(tmp_path):
    methods = ["pgd", {"method": "trades", "beta": 3, "eps": 0.2}]
    spec = load_spec({"train": {"method": methods, "eps": 0.1, "epochs": 3, "architecture": "mlp"}})
    assert [(one.method, one.eps, one.epochs) for one in spec.train] == [("pgd", 0.1, 3), ("trades", 0.2, 3)]
    assert {one.eps for one in spec.all_attacks} == {(0.1, 0.2)}
    save_spec(spec, tmp_path / "spec.yaml")
    assert load_spec(tmp_path / "spec.yaml").train == spec.train
    with pytest.raises(InputError, match="two models would be called 'pgd'"):
        load_spec({"train": {"method": ["pgd", "pgd"], "eps": 0.1}})
