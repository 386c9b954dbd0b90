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
    def __init__(self, subject: Subject, model: Passes) -> None:
        problem, data, self._model = subject.problem, subject.data, model
        few = model.footprint.piece < 4  # Then every pass is dear.
        self.detects = isinstance(getattr(problem, "detector", problem), Detection)
        count = (_FEW_DETECTED if self.detects else _FEW) if few else _MANY
        _, x, y = data.batch(np.arange(count) % len(data))
        if data.kind == "image":  # Flat backgrounds make pooling ties, which split gradients at will.
            share = 1e-2 * torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
            x = torch.lerp(x, x.mean().expand_as(x), share).clone(memory_format=torch.channels_last)
        self.x, self._y = x.to(subject.device), y.to(subject.device)
        self._loss = problem.attack_loss if self.detects else _contrast
        self._readings: WeakKeyDictionary[Passes, Reading] = WeakKeyDictionary()
        self._errors: WeakKeyDictionary[Passes, Tensor] = WeakKeyDictionary()

    def reading(self, passes: Passes) -> Reading:
        if passes not in self._readings:
            # A random model draws alike for each copy.
            with torch.random.fork_rng(devices=[self.x.device] * self.x.is_cuda):
                (torch.cuda if self.x.is_cuda else torch.default_generator).manual_seed(0)
                self._readings[passes] = passes.read(self.x, self._loss, self._y, True)
        return self._readings[passes]

    def error(self, copy: Passes) -> Tensor:
        """Its outputs less the model's, with one sample and a whole piece at a time too. NaN if it fails."""
        if copy not in self._errors:
            expected = self.reading(self._model).outputs
            try:
                pairs = [(self.reading(copy).outputs, expected)]
                for count in {1, copy.piece}:
                    rows = torch.arange(count, device=self.x.device) % len(self.x)
                    pairs.append((copy.read(self.x[rows], _contrast, rows, False).outputs, expected[rows]))
                # Stacking, unlike subtracting, refuses another shape.
                self._errors[copy] = torch.cat([torch.stack(pair[::-1]).diff(dim=0)[0] for pair in pairs])
            except Exception:  # A tape may fit only some batch sizes, and an operator only float32.
                self._errors[copy] = expected * torch.nan
        return self._errors[copy]

    def deviation(self, copy: Passes) -> float:
        """The largest error, as a share of the largest output."""
        return float(self.error(copy).abs().max() / self.reading(self._model).outputs.abs().max())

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
