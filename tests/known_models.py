"""Models small enough to work out by hand, and short ways to attack them."""

import numpy as np
import torch
from torch import nn

from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.constraints import Constraints
from proofmark.components.data.dataset import Dataset
from proofmark.components.errors import Unsupported
from proofmark.components.models.model import Model
from proofmark.components.problems.classification import Classification
from proofmark.components.subject import Subject

FIVE_X = [[0.9], [0.7], [0.55], [0.2], [0.4]]
FIVE_Y = [0, 0, 0, 1, 0]
BUDGETS = [0, 0.1, 0.25, 0.35, 0.45]
EXACT_CURVE = [4, 3, 2, 1, 0]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def threshold(x):
    """Class 0 above 0.5 and class 1 below."""
    return torch.cat([x - 0.5, 0.5 - x], 1)


def total(x):
    """Class 0 where the first two inputs sum to more than 0.5."""
    return threshold(x[:, :2].sum(1, keepdim=True))


def linear(x):
    """At (0.5, 0.5) the margin is 1, and the boundary is 1/7 away in L∞, 0.2 in L2 and 0.25 in L1."""
    return torch.stack([3 * x[:, 0] + 4 * x[:, 1] - 2.5, 0 * x[:, 0]], 1)


def small_convnet(classes=5, channels=3, seed=0):
    torch.manual_seed(seed)
    layers = [nn.Conv2d(channels, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 16, 32), nn.ReLU(), nn.Linear(32, classes))
    network(torch.rand(64, channels, 8, 8))
    network[-1].bias.data -= network.eval()(torch.rand(64, channels, 8, 8)).mean(0).detach()
    return network


def subject_for(network, x, y=None, *, problem=None, gradients=True, random=False, **data):
    """Without `y`, the labels are the model's own answers."""
    module = (network if isinstance(network, nn.Module) else Function(network)).eval().requires_grad_(False)
    x, problem = np.asarray(x, np.float32), problem or Classification()

    def unavailable():
        raise Unsupported("It gives only scores.")

    scores = torch.no_grad()(lambda batch: module(batch.clone()))
    model = Model(scores, (lambda: module) if gradients else unavailable, unavailable, random=random)
    if y is None:
        y = scores(torch.from_numpy(x))
        y = y if problem.graded else y.argmax(1)
    kind = {2: "table", 3: "series", 4: "image"}[x.ndim]
    y = np.asarray(y, np.float32 if problem.graded else np.int64)
    dataset = Dataset(
        kind, x.shape[1:], np.arange(len(x)), y, x.__getitem__, **{"input_range": (0, 1)} | data
    )
    return Subject(model, dataset, problem)


def random_images(count=16, channels=3, seed=1):
    return np.random.default_rng(seed).integers(0, 256, (count, channels, 8, 8)) / 255


def attack(subject, method, *, constraints=None, seed=0, **settings):
    chosen = Attack.named(method).model_validate({"method": method, **settings})
    return sweep_attack(chosen, subject, Constraints(**constraints or {}).domain(subject.data), seed)


def survivors(conditions):
    return [int(condition.rows["correct"].sum()) for condition in conditions]


def notes(conditions):
    return " ".join(note for condition in conditions for note in condition.notes)
