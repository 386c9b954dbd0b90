"""Selective mixing across domains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from proofmark.components.errors import InputError
from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.settings import Number
from proofmark.components.training.trainer import Lesson, Trainer

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.data.dataset import Dataset
    from proofmark.components.training.session import Session, Step


class Lisa(Trainer):
    """Mixes one label across domains, or two labels within a domain (Yao et al., 2022)."""

    needs: ClassVar[Needs] = Needs("gradients", problems=("classification",))
    hardens_at_eps: ClassVar[bool] = False
    method: str = "lisa"
    domain: str | None = None
    """Which of `train.data.groups` names each sample's domain. The first unless given."""
    same_label: Annotated[Number, Field(ge=0, le=1)] = 0.5
    """The share of batches that pair one label across domains."""

    def begin(self, session: Session) -> Lesson:
        from proofmark.components.training.domains import Pairs

        if self.shift or self.flip or self.augment:
            raise InputError("LISA draws its own samples, so it takes no shift, flip or augment.")
        pairs = Pairs(session.data.y, self._domains_of(session.data))

        def lesson(step: Step) -> Tensor:
            random = np.random.default_rng(session.draw(1, 2**62))
            rows = pairs.draw(len(step.x), random.random() < self.same_label, random)
            first, second = (session.step(session.data.batch(each), 0.0, epoch=step.epoch) for each in rows)
            share = torch.from_numpy(random.beta(2, 2, len(step.x))).to(step.x)
            outputs = first.forward(second.x.lerp(first.x, share.reshape(-1, *[1] * (step.x.ndim - 1))))
            step.perturbation = first.perturbation
            return step.loss(outputs, second.y).lerp(step.loss(outputs, first.y), share)

        return lesson

    def held_out(self, validation: Dataset) -> Dataset:
        """Every pair of label and domain counts alike, or the checkpoint would favour the spurious feature."""
        from proofmark.components.training.domains import Pairs

        return validation.subset(Pairs(validation.y, self._domains_of(validation)).balanced())

    def _domains_of(self, data: Dataset) -> np.ndarray:
        name = self.domain or next(iter(data.groups), None)
        if name not in data.groups:
            raise InputError("LISA needs each sample's domain. List its column in train.data.groups.")
        return data.groups[name]
