"""A few real samples, on which the copies of a model are compared."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from proofmark.components.attacks.ascent import Reading
from proofmark.components.attacks.passes import Passes
from proofmark.components.attacks.region import unit
from proofmark.components.problems.detection import Detection
from proofmark.components.subject import Subject

_MANY, _FEW, _FEW_DETECTED = 8, 3, 2


class Probes:
    def __init__(self, subject: Subject, few: bool) -> None:
        """`few` is for a model whose every pass is dear."""
        problem, data = subject.problem, subject.data
        self.detects = isinstance(getattr(problem, "detector", problem), Detection)
        count = (_FEW_DETECTED if self.detects else _FEW) if few else _MANY
        _, x, y = data.batch(np.arange(count) % len(data))
        if data.kind == "image":  # Flat backgrounds make pooling ties, which split gradients at will.
            share = 1e-2 * torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
            x = torch.lerp(x, x.mean().expand_as(x), share).clone(memory_format=torch.channels_last)
        self.x, self._y = x.to(subject.device), y.to(subject.device)
        self._loss = problem.attack_loss if self.detects else _contrast
        self._readings: WeakKeyDictionary[Passes, Reading] = WeakKeyDictionary()

    def reading(self, passes: Passes) -> Reading:
        if passes not in self._readings:
            with torch.random.fork_rng(devices=[]):  # A random model draws alike for each copy.
                torch.default_generator.manual_seed(0)
                self._readings[passes] = passes.read(self.x, self._loss, self._y, True)
        return self._readings[passes]

    def runs(self, passes: Passes) -> bool:
        try:
            self.reading(passes)
        except Exception:  # A tape may fit only one batch size, and an operator only float32.
            return False
        return True

    def cosine(self, one: Passes, other: Passes) -> float:
        """Between their gradients, on average. Two gradients of zero agree."""
        return float(1 - (self._directions(one) - self._directions(other)).square().sum(1).mean() / 2)

    def is_dead(self, passes: Passes) -> bool:
        return not self._directions(passes).any()

    def _directions(self, passes: Passes) -> Tensor:
        gradient = self.reading(passes).gradient
        assert gradient is not None
        return unit(gradient.nan_to_num(0.0, 0.0, 0.0), "l2").flatten(1)


def _contrast(outputs: Tensor, _: Tensor) -> Tensor:
    return outputs[:, -1] - (outputs.mean(1) if outputs.shape[1] > 1 else 0)
