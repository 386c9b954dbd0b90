"""Each library's attacks behind one call: images and labels in, one batch of examples per budget out."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.constraints import Constraints
from proofmark.components.models.load import open_model
from proofmark.components.subject import Subject
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec_file import load_spec

STEPS, STEP_SHARE = 40, 0.25
ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}


@dataclass(frozen=True)
class Job:
    model: Path
    data: Path
    n: int
    method: str
    norm: str
    budgets: tuple[float, ...]
    """Empty for a minimum-norm attack."""


Attacker = Callable[[Tensor, Tensor], list[Tensor]]


def opened(model: dict[str, Any], data: dict[str, Any]) -> Subject:
    """With its conversion to torch done, which is not timed for the peers either."""
    spec = load_spec({"model": model, "data": data})
    source = open_model(spec.model, trust_code=False)
    subject, _ = subject_of(spec, source, data_of(spec, spec.data, source))
    subject.model.module()
    return subject


def examples_of(attack: Attack, subject: Subject, x: Tensor) -> list[Tensor]:
    """For each budget. An unbroken sample stands for itself."""
    conditions = sweep_attack(attack, subject, Constraints().domain(subject.data), seed=0)
    return [
        torch.from_numpy(np.stack([*map(one.examples.get, subject.data.position, x.cpu().numpy())]))
        for one in conditions
    ]


def proofmark(job: Job, _: nn.Module) -> Attacker:
    subject = opened({"path": job.model}, {"path": job.data, "limit": job.n})
    settings = {"steps": STEPS, "step_size": STEP_SHARE} if job.method == "pgd" else {}
    attack = Attack.named(job.method)(
        norm=job.norm, **settings, **({"eps": job.budgets} if job.budgets else {})
    )
    return lambda x, _: examples_of(attack, subject, x)


def torchattacks(job: Job, network: nn.Module) -> Attacker:
    from torchattacks import PGD

    return lambda x, y: [PGD(network, eps, STEP_SHARE * eps, STEPS)(x, y) for eps in job.budgets]


def foolbox(job: Job, network: nn.Module) -> Attacker:
    from foolbox import PyTorchModel, attacks

    model = PyTorchModel(network, bounds=(0, 1))
    if job.method == "pgd":
        attack = attacks.LinfPGD(rel_stepsize=STEP_SHARE, steps=STEPS)
        return lambda x, y: attack(model, x, y, epsilons=job.budgets)[1]
    attack = attacks.L2DeepFoolAttack() if job.method == "deepfool" else attacks.NewtonFoolAttack()
    return lambda x, y: [attack(model, x, y, epsilons=None)[0]]


def art(job: Job, network: nn.Module) -> Attacker:
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    def run(x: Tensor, y: Tensor) -> list[Tensor]:
        # ART's NewtonFool is the published method only on probabilities.
        scores = nn.Sequential(network, nn.Softmax(1)) if job.method == "newtonfool" else network
        model = PyTorchClassifier(
            scores, nn.CrossEntropyLoss(), x.shape[1:], network(x[:1]).shape[1], clip_values=(0, 1)
        )
        quiet = {"batch_size": len(x), "verbose": False}
        pgd = {"max_iter": STEPS, "num_random_init": 1, **quiet}
        attacks = [
            evasion.ProjectedGradientDescent(model, eps=eps, eps_step=STEP_SHARE * eps, **pgd)
            for eps in job.budgets
        ] or [(evasion.DeepFool if job.method == "deepfool" else evasion.NewtonFool)(model, **quiet)]
        return [torch.from_numpy(attack.generate(x.cpu().numpy(), y.cpu().numpy())) for attack in attacks]

    return run


def pyautoattack(job: Job, network: nn.Module) -> Attacker:
    from pyautoattack import AutoAttack

    def run(x: Tensor, y: Tensor) -> list[Tensor]:
        norm, (eps,) = job.norm.capitalize(), job.budgets
        attack = AutoAttack(network, norm=norm, eps=eps, seed=0, version="standard", device=x.device)
        return [attack.run_standard_evaluation(x, y, batch_size=len(x))[0]]

    return run
