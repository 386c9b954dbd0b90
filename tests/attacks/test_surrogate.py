"""The fast copies of a model agree with it, and are never the weaker attacker."""

from dataclasses import replace
from functools import partial
from weakref import ref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from known_models import Function, attack, random_images, small_convnet, subject_for, survivors
from torch.nn.functional import scaled_dot_product_attention
from torchvision.models import VisionTransformer, mobilenet_v3_small, resnet18
from torchvision.ops import FrozenBatchNorm2d

from proofmark.components.attacks import passes, surrogate
from proofmark.components.attacks.ascent import read
from proofmark.components.attacks.surrogate import Surrogate
from proofmark.components.attacks.tape import record, taped
from proofmark.components.models.modules import InChunks
from proofmark.components.training.steering import Steering


def first_output(outputs, _):
    return outputs[:, 0]


@pytest.fixture
def always_half(monkeypatch):
    monkeypatch.setattr(surrogate, "has_fast_half", lambda _: True)
    monkeypatch.setattr(passes, "_WORTH_HALVING", 0)


def with_frozen_norm():
    norm = FrozenBatchNorm2d(8)
    for values in norm.buffers():
        values.uniform_(0.5, 2)
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3, bias=False), norm, *small_convnet(channels=8)[2:5], torch.nn.Linear(72, 64)
    )


@pytest.mark.parametrize("build", [small_convnet, with_frozen_norm, resnet18, mobilenet_v3_small])
def test_a_tape_has_the_networks_outputs_and_gradients_at_another_batch_size(build):
    torch.manual_seed(0)
    network, x = build(), torch.rand(5, 3, 8, 8)
    network.train()(x)
    network.eval().requires_grad_(False)
    tape = record(network, x[:2].contiguous(memory_format=torch.channels_last))
    assert "batch_norm" not in tape.code and (build is mobilenet_v3_small or "aten.mul" not in tape.code)
    for found, expected in zip(
        *(read(one, x, first_output, x, True) for one in (tape, network)), strict=True
    ):
        assert torch.allclose(found, expected, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize(
    "network",
    [
        lambda x: x if x.sum() > 3 else -x,
        lambda x: x + torch.from_numpy(x.detach().numpy() ** 2),
        lambda x: x * len(x),
        lambda x: x / len(x[x > 0.5]),
    ],
    ids=["branches", "leaves torch", "reads its batch size", "keeps some values"],
)
def test_a_network_that_no_tape_describes_runs_as_it_is(network):
    x = torch.rand(8, 2, generator=torch.Generator().manual_seed(0))
    found = Surrogate(subject_for(network, x)).read(1 - x, first_output, x, True, "exact")
    assert torch.allclose(found.outputs, network(1 - x))


class Rounding(torch.autograd.Function):
    forward = staticmethod(lambda _, x: (8 * x).round() / 8)
    backward = staticmethod(lambda _, gradient: gradient)


AWKWARD = {
    "fixed batch size": lambda one, x: InChunks(one, 8)(x),
    "in parts": lambda one, x: torch.cat([one(x[at : at + 16]) for at in range(0, len(x), 16)]),
    "with mirror images": lambda one, x: one(torch.cat([x, x.flip(3)])).view(2, len(x), -1).mean(0),
    "adds into zeros": lambda one, x: torch.zeros(len(x), 5).add_(one(x)),
    "own gradient": lambda one, x: one(x) + 0.3 * one(Rounding.apply(x).flip(2)),
    "leaves torch": lambda one, x: one(x) + one(torch.from_numpy(x.detach().numpy())),
}


@pytest.mark.parametrize("room", [2**15, 2**20])
@pytest.mark.parametrize("kind", AWKWARD)
def test_the_copies_of_an_awkward_network_agree_with_it_at_every_batch_size(
    always_half, monkeypatch, kind, room
):
    for name in ("CACHE_BYTES", "PIECE_BYTES"):
        monkeypatch.setattr(passes, name, room)
    network = partial(AWKWARD[kind], small_convnet().requires_grad_(False))
    copies = Surrogate(subject_for(network, random_images()))
    for x in torch.rand(45, 3, 8, 8).split([40, 4, 1]):
        expected = read(network, x, first_output, x, True)
        exact, half = (copies.read(x, first_output, x, True, how) for how in ("exact", "half"))
        assert all(torch.allclose(*pair, atol=1e-5) for pair in zip(exact, expected, strict=True))
        assert torch.allclose(half.outputs, expected.outputs, atol=0.01)


@pytest.mark.parametrize(
    "network",
    [
        lambda x: torch.nn.LSTM(8, 8, batch_first=True)(x[:, 0])[0],
        lambda x: scaled_dot_product_attention(x, *torch.ones(2, *x.shape)),
    ],
    ids=["state", "keys"],
)
def test_a_tape_guards_the_kernels_that_check_no_sizes(network):
    tape = record(network, torch.rand(2, 3, 8, 8))
    assert len(tape(torch.rand(2, 3, 8, 8))) == 2
    with pytest.raises(ValueError, match="one batch size"):
        tape(torch.rand(1, 3, 8, 8))


@pytest.mark.parametrize("kind", AWKWARD)
def test_training_does_not_steer_by_the_tape_of_an_awkward_network(kind):
    network, x = Function(partial(AWKWARD[kind], small_convnet())), torch.rand(512, 3, 8, 8)
    assert Steering.choose(small_convnet(), x, may_halve=False).taped
    assert not Steering.choose(network, x, may_halve=False).taped


@pytest.mark.parametrize("room", [1, 2**15])
def test_a_transformer_is_taped_for_whole_pieces(monkeypatch, room):
    for name in ("CACHE_BYTES", "PIECE_BYTES"):
        monkeypatch.setattr(passes, name, room)
    torch.manual_seed(0)
    network, x = VisionTransformer(8, 4, 1, 2, 64, 64, num_classes=3), torch.rand(5, 3, 8, 8)
    network.heads.head.reset_parameters()
    copies = Surrogate(subject_for(network, x))
    assert copies.exact is not copies._plain and (copies.exact.piece > 1) == (room > 1)
    found, expected = copies.read(x, first_output, x, True, "exact"), read(network, x, first_output, x, True)
    assert all(torch.allclose(*pair, atol=1e-5) for pair in zip(found, expected, strict=True))


def test_a_dropped_tape_frees_its_weights_at_once():
    tape = taped(small_convnet(), torch.rand(2, 3, 8, 8))
    weights = [ref(each) for each in (*tape.func.__self__.children(), *tape.func.__self__.buffers())]
    del tape
    assert weights and all(each() is None for each in weights)


def test_a_tape_keeps_nan():
    network, x = small_convnet(), torch.rand(2, 3, 8, 8)
    assert record(network, x)(x.index_fill(0, torch.tensor(0), torch.nan)).isnan().any(1).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("factor", [1, 1e4])
@pytest.mark.parametrize("method", ["pgd", "strong"])
def test_half_precision_is_no_weaker(always_half, method, factor):
    network = small_convnet().requires_grad_(False)
    subject = subject_for(lambda x: factor * network(x), random_images(64))
    assert Surrogate(subject).half_noise > 0
    half, full = (
        survivors(attack(subject, method, eps=[0.001, 0.004, 0.01], precision=one))
        for one in ("auto", "float32")
    )
    assert 0 < full[1] < 64
    assert all(a <= b for a, b in zip(half, full, strict=True))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["pgd", "deepfool", "square", "strong"])
def test_the_gpu_is_no_weaker(always_half, method):
    subject = subject_for(small_convnet(), random_images(64))
    on_cpu, on_gpu = (
        survivors(attack(replace(subject, device=one), method, eps=0.01)) for one in ("cpu", "cuda")
    )
    assert on_gpu[0] <= on_cpu[0] + 1


@given(
    st.sampled_from([1, 2, 3, 8, 40]),
    st.integers(1, 7),
    st.integers(1, 4),
    st.integers(0, 3),
    st.integers(7, 16),
)
@settings(max_examples=100)
def test_a_packed_convolution_has_the_gradient_of_torchs(channels, side, stride, padding, height):
    layer = torch.nn.Conv2d(channels, 5, side, stride, padding).requires_grad_(False)
    network = torch.nn.Sequential(
        Function(lambda x: x / torch.arange(1.0, channels + 1)[:, None, None]), layer
    )
    x = torch.rand(3, channels, height, 8)
    tape = record(network, x[:2])
    assert "aten.convolution" not in tape.code
    found, expected = (
        read(one, x, lambda outputs, _: outputs.square().sum((1, 2, 3)), x, True).gradient
        for one in (tape, network)
    )
    assert torch.allclose(found, expected, atol=1e-5)
