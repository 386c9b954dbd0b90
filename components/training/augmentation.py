"""Changes to a training batch that keep its labels."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Batch
from proofmark.components.errors import InputError
from proofmark.components.perturbations.disturbance import Disturbance
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.training.session import Session

Augmentation = Callable[[Batch, int], Batch]
"""From a batch and the epoch's number."""


def augmentation(session: Session) -> Augmentation:
    """The trainer's `augment`, `shift` and `flip`."""
    trainer = session.trainer
    if (trainer.shift or trainer.flip) and session.data.kind != "image":
        raise InputError(f"train.shift and train.flip are for images, and this is {session.data.kind} data.")
    corrupt = corruption(session, trainer.augment)
    return lambda batch, epoch: _moved(session, corrupt(batch, epoch))


def corruption(session: Session, perturbations: Sequence[Perturbation]) -> Augmentation:
    """Leaves a third of the samples clean. Each other one meets one perturbation at one of its levels."""
    if weights := [one.label for one in perturbations if isinstance(one, WeightPerturbation)]:
        raise InputError(f"'{weights[0]}' disturbs weights, so it cannot augment training data.")
    # Another seed than the evaluation's, so that no test sample meets the draws of a training sample.
    bound = [Disturbance(one, session.scene, session.course.seed + 2**32) for one in perturbations]
    choices = [(one, level) for one in bound for level in one.perturbation.levels]

    def corrupt(batch: Batch, epoch: int) -> Batch:
        if not choices:
            return batch
        x, y, count = batch.x.clone(), batch.y.clone(), len(batch.x)
        chosen = np.where(session.draw(count, 3) > 0, session.draw(count, len(choices)), -1)
        for choice in np.unique(chosen[chosen >= 0]):
            rows, (disturbance, level) = np.flatnonzero(chosen == choice), choices[choice]
            _, x[rows], y[rows] = disturbance.moved(
                Batch(batch.position[rows], x[rows], y[rows]), level, epoch
            )
        return batch._replace(x=x, y=y)

    return corrupt


def _moved(session: Session, batch: Batch) -> Batch:
    """The edge's pixels fill what a shift uncovers. A mask moves with its image."""
    shift, flip, count = session.trainer.shift, session.trainer.flip, len(batch.x)
    if not shift and not flip:
        return batch

    def sources(side: int) -> Tensor:
        offsets = torch.from_numpy(session.draw(count, 2 * shift + 1) - shift)
        return (torch.arange(side) + offsets[:, None]).clamp(0, side - 1)

    rows, columns = map(sources, batch.x.shape[2:])
    if flip:
        columns = torch.where(torch.from_numpy(session.draw(count, 2) > 0)[:, None], columns.flip(1), columns)
    index = torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]
    y = batch.y[index] if batch.y.ndim == 3 else batch.y
    return Batch(batch.position, batch.x.movedim(1, -1)[index].movedim(-1, 1), y)
