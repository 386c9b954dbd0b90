"""Lends a search to the Adversarial Robustness Toolbox. Only this file imports it."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from inspect import isclass, signature
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.attacks.ascent import read
from proofmark.components.attacks.search import Search
from proofmark.components.errors import InputError, Unsupported, suggest
from proofmark.components.models.guards import blamed
from proofmark.components.problems.classification import pick
from proofmark.components.threat import ORDER

_ON_PROBABILITIES = ("NewtonFool", "SimBA", "VirtualAdversarialMethod", "ZooAttack")
_OWN_DISTANCE = ("Wasserstein",)
"""Its `eps` and `norm` are a transport cost, not a budget of ours."""
_SAMPLE_BY_SAMPLE = (
    "BasicIterativeMethod",
    "CarliniL2Method",
    "DeepFool",
    "ElasticNet",
    "FastGradientMethod",
    "MomentumIterativeMethod",
    "NewtonFool",
    "ProjectedGradientDescent",
    "SaliencyMapMethod",
)
"""Their batch size, which is 1 or 32 by default, changes only their speed."""
_LARGEST_BATCH = 512
_PATCH_SCALE = 0.5


def art_attacks() -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            from art.attacks import EvasionAttack, evasion
    except ImportError as error:
        raise Unsupported("ART is not installed. Install Proofmark with its 'art' extra.") from error
    return {
        name: kind
        for name, kind in vars(evasion).items()
        if isclass(kind) and issubclass(kind, EvasionAttack)
    }


def takes_budget(name: str) -> bool:
    return "eps" in parameters_of(name) and name not in _OWN_DISTANCE


def run_art(search: Search, name: str, parameters: dict[str, Any]) -> None:
    accepted, rows = parameters_of(name), search.open_rows
    for key in parameters.keys() - accepted:
        raise InputError(f"art:{name} has no parameter '{key}'. {suggest(key, accepted)}")
    if takes_budget(name) and not isfinite(search.region.eps):
        raise InputError(f"art:{name} needs budgets: give it eps.")
    if search.ledger.targeted and "targeted" not in accepted and "Targeted" not in name:
        raise InputError(f"art:{name} cannot aim at a target.")
    x, y = search.region.centre[rows].cpu().numpy(), search.y[rows].cpu()
    labels = y if search.goal.graded else nn.functional.one_hot(y, search.clean.shape[1]).float()
    failure = f"art:{name} fails on this model and data"
    with blamed(failure), _seeded(search), warnings.catch_warnings(action="ignore"):
        estimator = _estimator(search, name in _ON_PROBABILITIES)
        attack = art_attacks()[name](estimator, **_defaults(search, name) | parameters)
        found = _generate(attack, name, x, labels.numpy())
    search.offer(rows, torch.as_tensor(found, dtype=torch.float32, device=search.device).reshape(x.shape))


def _generate(attack: Any, name: str, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if name == "ShadowAttack":  # It takes one sample at a time.
        return np.concatenate(
            [attack.generate(one[None], label[None]) for one, label in zip(x, labels, strict=True)]
        )
    if name == "LowProFool":  # It is always targeted, by default at the runner-up.
        attack.fit_importances(importance_array=np.ones(x.shape[1]))
        scores = np.where(labels, -np.inf, attack.estimator.predict(x))
        return attack.generate(x, np.eye(labels.shape[1])[scores.argmax(1)])
    found = attack.generate(x, labels)
    return attack.apply_patch(x, scale=_PATCH_SCALE) if name.startswith("AdversarialPatch") else found


def parameters_of(name: str) -> set[str]:
    known = art_attacks()
    if name not in known:
        raise InputError(f"ART has no evasion attack '{name}'. {suggest(name, known)}")
    return set(list(signature(known[name]).parameters)[1:])


def _defaults(search: Search, name: str) -> dict[str, Any]:
    region = search.region
    settings: dict[str, Any] = {
        "verbose": False,
        "targeted": search.ledger.targeted,
        "patch_shape": tuple(region.centre.shape[1:]),
    }
    if name in _SAMPLE_BY_SAMPLE and search.surrogate.has_gradients:
        settings["batch_size"] = min(search.surrogate.exact.piece, _LARGEST_BATCH)
    if name not in _OWN_DISTANCE:
        settings["norm"] = np.inf if region.norm == "linf" else int(ORDER[region.norm])
    if takes_budget(name):
        settings |= {
            "eps": region.eps,
            "eps_step": region.eps * (1 if name == "FastGradientMethod" else 0.25),
        }
    return {key: settings[key] for key in parameters_of(name) & settings.keys()}


class _Network(nn.Module):
    def __init__(self, search: Search, probabilities: bool) -> None:
        super().__init__()
        self._search, self._probabilities = search, probabilities
        self._anchor = nn.Parameter(torch.zeros(0))  # Some attacks find the device by the first parameter.

    def forward(self, points: Tensor) -> Tensor:
        surrogate, inputs = self._search.surrogate, self._search.inputs(points.float())
        outputs = surrogate.exact(inputs) if surrogate.has_gradients else surrogate.scores(inputs.detach())
        return outputs.softmax(1) if self._probabilities else outputs


def _estimator(search: Search, probabilities: bool) -> Any:
    from art.estimators.classification import BlackBoxClassifierNeuralNetwork
    from art.estimators.regression import PyTorchRegressor

    network, whole = _Network(search, probabilities), search.unlimited.region
    ends = float(whole.lower.min()), float(whole.upper.max())
    shared = {
        "input_shape": tuple(whole.centre.shape[1:]),
        "clip_values": ends if all(map(isfinite, ends)) else None,
    }
    device = {"device_type": "gpu" if search.device.type == "cuda" else "cpu"}
    if search.goal.graded:
        return PyTorchRegressor(
            network, lambda outputs, y: (outputs - y.view_as(outputs)).square().mean(), **shared, **device
        )
    classes = search.clean.shape[1]
    if search.surrogate.has_gradients:
        return _classifier()(network, nn.CrossEntropyLoss(), nb_classes=classes, **shared, **device)
    return BlackBoxClassifierNeuralNetwork(
        lambda x: network(torch.from_numpy(x).to(search.device)).cpu().numpy(), nb_classes=classes, **shared
    )


@cache
def _classifier() -> type:
    from art.estimators.classification import PyTorchClassifier

    class Classifier(PyTorchClassifier):
        def class_gradient(self, x: np.ndarray, label: Any = None, *more: Any, **named: Any) -> np.ndarray:
            """Given a class for each sample, ART would send the whole batch back once for each class."""
            if not isinstance(label, np.ndarray):
                return super().class_gradient(x, label, *more, **named)
            points, classes = (torch.tensor(each, device=self.device) for each in (x, label))
            gradient = read(self.model, points, pick, classes.long(), True).gradient
            assert gradient is not None
            return gradient.contiguous().numpy(force=True)[:, None]

    return Classifier


@contextmanager
def _seeded(search: Search) -> Iterator[None]:
    """ART draws from the global generators, which belong to the caller."""
    seed = int(torch.randint(2**31, (), generator=search.generator, device=search.device))
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            for reseed in (random.seed, np.random.seed, torch.manual_seed):
                reseed(seed)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
