"""Trainers are judged by what they do to a model."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from intake.kit import check
from known_models import attack, random_images, small_convnet, subject_for, survivors
from onnxruntime import InferenceSession
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import nn

from proofmark import InputError
from proofmark.components.constraints import Constraints
from proofmark.components.data.dataset import Batch
from proofmark.components.problems.classification import Classification
from proofmark.components.problems.regression import Regression
from proofmark.components.threat import size
from proofmark.components.training import loop
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.augmentation import augmentation
from proofmark.components.training.course import Course
from proofmark.components.training.export import export_network
from proofmark.components.training.network import fresh_network
from proofmark.components.training.session import Session, Step
from proofmark.components.training.trainer import Trainer

ADVERSARIAL = ["pgd", "apgd", "trades", "fire"]


def trained(network, data, method, course=None, **settings):
    trainer = Trainer.named(method)(**{"epochs": 2, "learning_rate": 0.01} | settings)
    course = Course(data, **{"problem": Classification()} | (course or {}))
    return trainer.fit(deepcopy(network).requires_grad_(), course)


def data_for(x, y, **settings):
    return subject_for(nn.Identity(), x, y, **settings).data


def same_weights(first, second):
    return all(torch.equal(value, second.state_dict()[name]) for name, value in first.state_dict().items())


def mlp(data, hidden=32):
    return fresh_network(Architecture.named("mlp")(hidden=hidden), data, 0)


def accuracy(network, x, y):
    return float((network(torch.as_tensor(x).float()).argmax(1).numpy() == y).mean())


def fragile_feature(count, seed):
    """The first feature is large and right nine times in ten. The second is always right, and tiny."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, count)
    x = np.c_[np.where(random.random(count) < 0.9, 1, -1), np.full(count, 0.05)] * (2 * y - 1)[:, None]
    return x, y


@pytest.fixture(scope="module")
def digits():
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    x, y = images[order].reshape(-1, 1, 8, 8) / 16, labels[order]
    data = data_for(x[100:], y[100:])
    return data, x[:100], y[:100], trained(mlp(data), data, "vanilla", epochs=8).network


@pytest.fixture
def seen(monkeypatch):
    """Each training batch as it reaches the network, with the weights of that moment."""
    calls, forward = [], Step.forward

    def noting(step, x):
        if step.epoch:
            calls.append((step, x[-len(step.x) :].detach(), deepcopy(step.session.network).eval()))
        return forward(step, x)

    monkeypatch.setattr(Step, "forward", noting)
    return calls


def test_pgd_training_gives_up_a_feature_that_an_attacker_controls():
    torch.manual_seed(0)
    start, data, robust = nn.Linear(2, 2), data_for(*fragile_feature(1000, 0), input_range=(-2, 2)), {}
    for method in ("vanilla", "pgd"):
        network, history, *_ = trained(start, data, method, eps=0.1, epochs=10, learning_rate=1.0)
        test = subject_for(network, *fragile_feature(500, 1), input_range=(-2, 2))
        robust[method] = survivors(attack(test, "pgd", eps=[0, 0.1]))
    assert robust["vanilla"][0] == 500 and robust["vanilla"][1] < robust["pgd"][1]
    assert 430 < robust["pgd"][1] < 470
    assert all(0 < epoch.perturbation <= 0.1 + 1e-6 for epoch in history.epochs)


@pytest.mark.parametrize("method", [*ADVERSARIAL, "certified"])
def test_hardening_beats_vanilla_under_attack_on_new_samples(digits, method):
    data, x, y, plain = digits
    settings = {"margin": 1} if method == "certified" else {"steps": 3}
    hardened = trained(mlp(data), data, method, eps=0.15, epochs=8, **settings).network
    before, after = (
        survivors(attack(subject_for(one, x, y), "apgd", eps=0.15, steps=20))[0] for one in (plain, hardened)
    )
    assert after > before + 15


def test_pgd_training_beats_vanilla_under_autoattack(digits):
    data, x, y, plain = digits
    hardened = trained(mlp(data), data, "pgd", eps=0.15, epochs=8, steps=3).network
    before, after = (
        survivors(attack(subject_for(one, x[:20], y[:20]), "autoattack", eps=0.15))[0]
        for one in (plain, hardened)
    )
    assert after > before + 3


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
@pytest.mark.parametrize("method", ADVERSARIAL)
def test_the_batch_that_reaches_the_loss_is_attacked_within_the_budget(digits, seen, method, norm):
    data, _, _, plain = digits
    trained(plain, data.subset(slice(100)), method, norm=norm, eps=0.3, epochs=1)
    assert len(seen) == 2
    for step, x, network in seen:
        assert 0 < size(x - step.x, norm).min() <= size(x - step.x, norm).max() <= step.eps * (1 + 1e-4)
        assert 0 <= x.min() <= x.max() <= 1
        assert step.loss(network(x)).mean() > step.loss(network(step.x)).mean()


def test_training_attacks_keep_to_the_constraints(seen):
    x = np.random.default_rng(0).normal(size=(80, 3)) * [1, 100, 1]
    data = data_for(x, x[:, 0] > 0, input_range=None)
    constraints = Constraints(frozen=[2], budget={"0": 1, "1": 100})
    trained(mlp(data), data, "pgd", {"constraints": constraints}, eps=0.1, warm_up=0)
    largest = torch.cat([x - step.x for step, x, _ in seen]).abs().amax(0)
    assert largest.tolist() == pytest.approx([0.1, 10, 0], rel=1e-3)


@pytest.mark.parametrize(("eps", "steps"), [(0, 10), (1e-12, 1), (1e-12, 10)])
def test_the_attack_does_not_leak_into_the_update(eps, steps):
    """At a budget too small to move a float32, the attack runs in full and must change nothing."""
    start = small_convnet()
    data = subject_for(start, 0.25 + random_images(40) / 2).data
    plain = trained(start, data, "vanilla").network
    assert same_weights(plain, trained(start, data, "pgd", eps=eps, steps=steps).network)
    assert not torch.equal(plain[1].running_mean, start[1].running_mean)


def test_the_recorded_attack_follows_the_weights_and_leaves_them_alone(seen):
    data = data_for(0.25 + np.random.default_rng(0).random((70, 3, 16, 16)) / 2, np.arange(70) % 3)
    start = fresh_network(Architecture.named("resnet")(width=8, blocks=[1]), data, 0)
    plain = trained(start, data, "vanilla").network
    assert same_weights(plain, trained(start, data, "pgd", eps=1e-12, steps=2).network)
    trained(start, data, "pgd", eps=0.1, steps=2, learning_rate=0.1)
    step, x, network = seen[-1]
    assert step.session.steering.taped
    assert torch.allclose(step.frozen(x), network(x), atol=0.05 * float(network(x).detach().abs().max()))


def test_catastrophic_overfitting_is_named_and_the_best_epoch_kept(monkeypatch):
    scripted, weights = iter([(0.5, 0.4), (0.6, 0.45), (0.95, 0.01)]), []

    def validate(self):
        weights.append(self.averaged.weight.detach().clone())
        one_step, many_steps = next(scripted)
        return {"validation_loss": 1.0, "validation_accuracy": many_steps, "one_step_accuracy": one_step}

    monkeypatch.setattr(loop._Loop, "validate", validate)
    data = data_for(*fragile_feature(100, 0), input_range=(-2, 2))
    network, history, *_ = trained(nn.Linear(2, 2), data, "pgd", eps=0.1, epochs=3)
    assert history.kept_epoch == 2 and torch.equal(network.weight, weights[1])
    assert "Catastrophic overfitting: in epoch 3" in history.warnings[0]


def test_validation_samples_are_never_trained_on(seen):
    data = data_for(*fragile_feature(100, 0))
    trained(nn.Linear(2, 2), data, "vanilla", validation_share=0.2)
    assert len({position for step, _, _ in seen for position in step.position}) == 80


def test_a_constant_model_is_flagged():
    data = data_for(np.zeros((200, 1)), np.arange(200) % 10 == 0)
    history = trained(nn.Linear(1, 2), data, "pgd", eps=0.1, learning_rate=1.0).history
    assert history.kept.collapsed and "one class" in history.warnings[0]


def test_a_loss_that_is_not_a_number_fails_the_run():
    start = nn.Linear(2, 2)
    start.weight.data.fill_(torch.nan)
    with pytest.raises(InputError, match="diverged"):
        trained(start, data_for(*fragile_feature(50, 0)), "vanilla")


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("trades", {"eps": 0.1, "steps": 2, "shift": 1, "augment": ["gaussian_noise"]}),
        ("dann", {"target": {}}),
    ],
)
def test_an_interrupted_training_resumes_to_the_same_weights(digits, tmp_path, method, settings):
    data = digits[0].subset(slice(200))
    start = fresh_network(Architecture.named("resnet")(width=4, blocks=[1], dropblock=True), data, 0)
    epochs, course = [], {"other_data": (digits[0].subset(slice(200, 300)),)}

    def interrupt(_, epoch):
        epochs.append(epoch.epoch)
        if epochs == [1, 2]:
            raise KeyboardInterrupt

    whole = trained(start, data, method, course, epochs=4, **settings)
    course |= {"checkpoints": tmp_path, "on_epoch": interrupt}
    with pytest.raises(KeyboardInterrupt):
        trained(start, data, method, course, epochs=4, **settings)
    resumed = trained(start, data, method, course, epochs=4, **settings)
    assert resumed.history.resumed_after == 2 and epochs == [1, 2, 1, 2, 3, 4]
    assert same_weights(whole.network, resumed.network)
    assert [one.loss for one in whole.history.epochs] == [one.loss for one in resumed.history.epochs]


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_torchscript_model_is_trained_and_exported(tmp_path, capfd):
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 2, 3), nn.Tanh(), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 2)
    y = np.arange(40) % 2
    x = np.float32(np.random.default_rng(0).random((40, 1, 4, 4)) * 0.2)
    x[np.arange(40), 0, 3 * y] += 0.8
    script, data = torch.jit.trace(nn.Sequential(*layers).eval(), torch.zeros(1, 1, 4, 4)), data_for(x, y)
    start = nn.Sequential(script)
    start.register_buffer("mask", torch.tensor([-torch.inf]))
    network = (
        Trainer.named("vanilla")(epochs=10, learning_rate=0.1)
        .fit(start, Course(data, Classification()))
        .network
    )
    assert accuracy(network, x, y) == 1 and network.mask == -torch.inf
    export_network(network, data, tmp_path, for_torch=False)
    [found] = InferenceSession(tmp_path / "model.onnx").run(None, {"input": x})
    assert np.allclose(found, network(torch.from_numpy(x)).detach(), atol=1e-4)
    assert capfd.readouterr() == ("", "")


class Attention(nn.Module):
    """Its graph holds the batch size in a class token and among the heads."""

    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 4))
        self.attention = nn.MultiheadAttention(4, 2)

    def forward(self, x):
        tokens = torch.cat([self.token.expand(x.shape[0], -1, -1), x[:, 0]], 1).transpose(0, 1)
        return self.attention(tokens, tokens, tokens)[0][0]


@pytest.mark.filterwarnings("ignore")
def test_a_transformer_is_exported_for_any_batch_size(tmp_path, capfd):
    torch.manual_seed(0)
    x = torch.rand(11, 1, 3, 4)
    network = nn.Sequential(torch.jit.trace(Attention().eval(), x[:5], check_trace=False))
    export_network(network, data_for(x.numpy(), np.arange(11) % 4), tmp_path)
    session, program = InferenceSession(tmp_path / "model.onnx"), torch.export.load(tmp_path / "model.pt2")
    for part in (x, x[:1]):
        [found] = session.run(None, {"input": part.numpy()})
        assert np.allclose(found, network(part).detach(), atol=1e-5)
        assert torch.allclose(program.module()(part), network(part), atol=1e-5)
    assert capfd.readouterr() == ("", "")


class Chunked(nn.Linear):
    def forward(self, x):
        return torch.cat([nn.functional.linear(part, self.weight, self.bias) for part in x.split(16)])


def test_an_export_that_answers_only_its_first_chunk_is_refused(tmp_path):
    data = data_for(np.random.default_rng(0).random((40, 3)), np.arange(40) % 2)
    with pytest.raises(InputError, match="gives shape"):
        export_network(Chunked(3, 2), data, tmp_path, for_torch=False)


def test_noise_is_new_in_every_epoch_and_unclipped(seen):
    data = data_for(np.full((60, 50), 0.5), np.arange(60) % 2)
    trained(nn.Linear(50, 2), data, "noise", sigma=0.5)
    (_, first, _), (_, second, _) = seen
    assert float(first.std()) == pytest.approx(0.5, rel=0.05) and first.max() > 1
    assert not np.isin(first, second).mean() > 0.01


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("noise", {"sigma": 0.4}),
        ("corruption", {"perturbations": [{"method": "gaussian_noise", "levels": 0.4}]}),
    ],
)
def test_augmentation_helps_under_its_disturbance(digits, method, settings):
    data, x, y, plain = digits
    x, y = np.tile(x, (10, 1, 1, 1)), np.tile(y, 10)
    noisy = x + np.random.default_rng(0).normal(0, 0.4, x.shape)
    noisy = noisy if method == "noise" else noisy.clip(0, 1)
    hardened = trained(mlp(data), data, method, epochs=8, **settings).network
    assert accuracy(hardened, noisy, y) > accuracy(plain, noisy, y) + 0.02


def test_label_smoothing_learns_the_smoothed_labels():
    data = data_for(np.tile(np.eye(4), (50, 1)), np.tile(np.arange(4), 50))
    settings = {"label_smoothing": 0.2, "epochs": 40, "learning_rate": 0.1, "weight_decay": 0}
    network = trained(nn.Linear(4, 4), data, "label_smoothing", **settings).network
    assert network(torch.eye(4)).softmax(1)[0].tolist() == pytest.approx([0.85, 0.05, 0.05, 0.05], abs=0.01)


@pytest.mark.parametrize("method", ["pgd", "apgd", "trades", "certified"])
def test_a_hardened_regressor_errs_less_under_attack(method):
    """The second feature gives the target exactly, but is small beside the budget."""
    random = np.random.default_rng(0)
    y = random.normal(size=(700, 1))
    x, problem = np.c_[y + random.normal(0, 0.3, y.shape), y / 20], Regression()
    data, errors = data_for(x[100:], y[100:], problem=problem, input_range=None), {}
    for name in ("vanilla", method):
        settings = {"eps": 0.1, "epochs": 15, "learning_rate": 0.03}
        network = trained(mlp(data, 16), data, name, {"problem": problem}, **settings).network
        test = subject_for(network, x[:100], y[:100], problem=problem, input_range=None)
        errors[name] = attack(test, "pgd", eps=0.1)[0].rows["absolute_error"].mean()
    assert errors[method] < errors["vanilla"] / 2


def spurious(count, agreement, seed):
    """A noisy true feature, and a clean one that only tells the domain."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, count)
    domain = np.where(random.random(count) < agreement, y, 1 - y)
    return np.c_[2 * y - 1 + random.normal(0, 0.9, count), 2 * domain - 1], y, domain


def test_lisa_lifts_the_worst_group_where_a_spurious_feature_flips():
    x, y, domain = spurious(1500, 0.95, 0)
    data = data_for(x, y, input_range=None, groups={"site": domain})
    flipped = spurious(1000, 0, 1)[:2]
    plain, mixed = (trained(mlp(data), data, method, epochs=6).network for method in ("vanilla", "lisa"))
    assert accuracy(mixed, *flipped) > 0.75 > 0.55 > accuracy(plain, *flipped)
    with pytest.raises(InputError, match=r"train\.data\.groups"):
        trained(mlp(data), replace(data, groups={}), "lisa")


def test_domain_adversarial_training_carries_over_to_the_target(digits):
    def lit_from_one_side(x):
        return 0.4 * x + 0.6 * np.linspace(0, 1, 8)

    data, x, y, _ = digits
    unlabelled = data_for(lit_from_one_side(data.batch(slice(800, None)).x.numpy()), 0 * data.y[800:])
    data, course = data.subset(slice(800)), {"other_data": (unlabelled,)}
    settings = {"target": {}, "epochs": 20, "learning_rate": 0.003}
    start, x = mlp(data, [64, 64]), lit_from_one_side(x)
    adapted, idle = (
        trained(start, data, "dann", course, strength=one, **settings).network for one in (0.3, 0)
    )
    assert accuracy(adapted, x, y) > 0.9 > 0.8 > accuracy(idle, x, y)
    # With λ = 0 the target cannot reach the features.
    blind = trained(start, data, "dann", {"other_data": (data,)}, strength=0, **settings).network
    assert same_weights(idle, blind)


def test_a_shift_and_a_flip_move_a_mask_with_its_image():
    data = data_for(random_images(16), np.zeros(16))
    trainer = Trainer.named("vanilla")(shift=2, flip=True)
    session = Session(trainer, nn.Identity(), Course(data, Classification()), data, torch.Generator())
    x = data.batch(slice(16)).x
    moved = augmentation(session)(Batch(data.position, x, (x[:, 1] > 0.5).long()), 1)
    assert not torch.equal(moved.x, x) and torch.equal(moved.y, (moved.x[:, 1] > 0.5).long())


class Viewing(nn.Module):
    """Flattens as most tutorials do."""

    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Conv2d(3, 4, 3), nn.Linear(16, 2)

    def forward(self, x):
        return self.head(self.features(x).relu().view(x.size(0), -1))


@pytest.mark.parametrize("method", ["pgd", "trades", "certified", "purifier"])
def test_a_network_that_flattens_with_view_learns(method):
    torch.manual_seed(0)
    y = np.arange(60) % 2
    x = np.random.default_rng(0).random((60, 3, 4, 4)) * 0.2 + 0.8 * y[:, None, None, None]
    network = trained(Viewing(), data_for(x, y), "vanilla", epochs=5, batch_size=8).network
    assert accuracy(trained(network, data_for(x, y), method, eps=0.02).network, x, y) == 1


def test_the_weights_of_an_own_class_load_into_it(tmp_path):
    x, y = np.random.default_rng(0).random((20, 3, 4, 4)), np.arange(20) % 2
    subject, _ = check(Viewing(), (x, y), {"normalize": {"mean": 0.5}})
    network = trained(subject.model.module(), subject.data, "vanilla").network
    export_network(network, subject.data, tmp_path)
    (own := Viewing()).load_state_dict(load_file(tmp_path / "weights.safetensors"))
    x = torch.tensor(x).float()
    assert torch.allclose(own(x - 0.5), network(x), atol=1e-5)
