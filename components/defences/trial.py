"""Detectors on trial: against attacks that ignore them, and against one that knows them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.methods.square import Square
from proofmark.components.attacks.methods.strong import Strong
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.data.dataset import Dataset
from proofmark.components.defences.adaptive import Adaptive
from proofmark.components.defences.examples import Disturber, outputs_of, self_labelled
from proofmark.components.defences.guard import Guarding
from proofmark.components.subject import Subject

Examples = dict[int, np.ndarray]
"""Inputs that the model gets wrong, by the position of the sample that they were made from."""
ADAPTIVE = "adaptive"


class Reading(NamedTuple):
    """Of a set of inputs under a guarded model."""

    loudest: np.ndarray
    """Each input's highest alarm."""
    refused: np.ndarray


def read(defended: Subject, inputs: Dataset | Examples) -> Reading:
    assert isinstance(defended.problem, Guarding)
    if isinstance(inputs, Dataset):
        outputs = outputs_of(defended, inputs)
    else:
        outputs = torch.cat([*map(defended.model.scores, _stacked(inputs).split(256))])
    return Reading(
        defended.problem.parts(outputs)[1].amax(1).numpy(), defended.problem.refused(outputs).numpy()
    )


def _stacked(examples: Examples) -> Tensor:
    return torch.from_numpy(np.stack([*examples.values()]))


@dataclass(frozen=True)
class Trial:
    subject: Subject
    """The bare model, on the samples to attack."""
    disturber: Disturber
    steps: int

    @cached_property
    def right(self) -> np.ndarray:
        data = self.subject.data
        return self.subject.problem.correct(outputs_of(self.subject, data), torch.tensor(data.y)).numpy()

    @cached_property
    def oblivious(self) -> dict[str, Examples]:
        """What attacks on the bare model make of its right answers. No detector learns from the last two."""
        data, found = self.subject.data, {}
        for kind in self.disturber.attacks:
            x = self.disturber.copies(kind, data)
            wrong = ~self.subject.problem.correct(self.subject.judge.outputs(x), torch.tensor(data.y)).numpy()
            found[kind] = dict(zip(data.position[wrong].tolist(), x.numpy()[wrong], strict=True))
        budget = {"norm": self.disturber.norm, "eps": (self.disturber.eps,)}
        for attack in (Strong.model_validate(budget), Square.model_validate(budget | {"queries": 500})):
            found[attack.method] = self._broken(attack, self.subject)
        return {kind: self._of_right_answers(examples) for kind, examples in found.items()}

    @cached_property
    def breakable(self) -> Examples:
        return {position: x for examples in self.oblivious.values() for position, x in examples.items()}

    def evading(self, defended: Subject) -> Examples:
        """Inputs that are accepted and wrong, whichever attack found them."""
        found: Examples = {}
        for examples in filter(None, self.oblivious.values()):
            refusals = read(defended, examples).refused
            found |= {
                position: x
                for (position, x), refused in zip(examples.items(), refusals, strict=True)
                if not refused
            }
        left = self.right & ~np.isin(self.subject.data.position, [*found])
        if left.any():
            found |= self._broken(self._adaptive, replace(defended, data=self.subject.data.subset(left)))
        return found

    def survivors(self, examples: Examples) -> np.ndarray:
        return self.right & ~np.isin(self.subject.data.position, [*examples])

    def smuggled(self, defended: Subject, unfamiliar: Dataset) -> np.ndarray:
        """Which unfamiliar inputs are accepted after a change within the budget."""
        assert isinstance(defended.problem, Guarding)
        data = self_labelled(self.subject, unfamiliar)
        target = replace(defended, data=data, problem=replace(defended.problem, task=None))
        return np.isin(data.position, [*self._broken(self._adaptive, target)])

    @property
    def _adaptive(self) -> Attack:
        norm, eps = self.disturber.norm, (self.disturber.eps,)
        return Adaptive(method=ADAPTIVE, norm=norm, eps=eps, steps=self.steps, precision="float32")

    def _broken(self, attack: Attack, subject: Subject) -> Examples:
        [condition] = sweep_attack(attack, subject, self.disturber.threat.domain, self.disturber.seed)
        return condition.examples

    def _of_right_answers(self, examples: Examples) -> Examples:
        right = set(self.subject.data.position[self.right].tolist())
        return {position: x for position, x in examples.items() if position in right}
