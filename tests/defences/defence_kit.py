"""Small real data, and short ways to train on it and to study the result."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from known_models import subject_for, threshold
from sklearn.datasets import load_digits

from proofmark.components.assessment.clean import run_clean
from proofmark.components.constraints import Constraints
from proofmark.components.perturbations.scene import Scene
from proofmark.components.problems.classification import Classification
from proofmark.components.studies.bench import Bench
from proofmark.components.studies.study import Study
from proofmark.components.training.course import Course
from proofmark.components.training.network import fresh_network
from proofmark.components.training.trainer import Trainer

MLP = {"method": "mlp", "hidden": [64]}


@cache
def digits():
    """The training and the test set, of 8×8 images."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    data = subject_for(
        threshold, x[order].reshape(-1, 1, 8, 8) / 16, y[order], classes=tuple("0123456789")
    ).data
    return data.subset(slice(1000)), data.subset(slice(1000, None))


def fit(method, start=None, data=None, problem=None, **settings):
    trainer = Trainer.named(method).model_validate(settings)
    course = Course(data or digits()[0], problem or Classification())
    return trainer.fit(start or fresh_network(trainer.architecture, course.data, 0), course)


@cache
def plain():
    return fit("vanilla", architecture=MLP, epochs=15, learning_rate=0.01).network


def on_test_set(network, count=None, **options):
    subject = subject_for(network, digits()[1].batch(slice(1)).x, [0], **options)
    return replace(subject, data=digits()[1].subset(slice(count)))


def accuracy(network, x=None):
    batch = digits()[1].batch(slice(None))
    with torch.no_grad():
        return float((network(batch.x if x is None else x(batch)).argmax(1) == batch.y).float().mean())


def study(subject, folder, method, other=None, constraints=None, **settings):
    """`other` stands for any further data that the study names."""
    scene = Scene(subject.data, Constraints(**constraints or {}))
    bench = Bench(subject, scene, 0, [run_clean(subject)], folder, lambda _: other, None)
    return Study.named(method).model_validate(settings).run(bench)


def figures(outcome, metric):
    return {": ".join(one.group): one.value for one in outcome.figures if one.metric == metric}
