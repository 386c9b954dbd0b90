"""What training starts from: the data, kept apart from the test data, and the first network."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import nn

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.models.load import Source
from proofmark.components.subject import Subject
from proofmark.components.training.leakage import shared_samples
from proofmark.components.training.network import fresh_network
from proofmark.components.training.trainer import Trainer
from proofmark.conf.intake import start_of, subject_of
from proofmark.conf.spec import Spec

_LEAST_LEFT = 0.1
"""The share of the training data that must remain for the test samples to be taken out of it."""


@dataclass(frozen=True)
class Materials:
    source: Source | None
    """The spec's model, if a trainer starts from it."""
    training: Dataset
    test: Dataset

    @cached_property
    def _shared(self) -> np.ndarray:
        return shared_samples(self.training, self.test)

    @property
    def tested_on_training_data(self) -> bool:
        return bool(1 - self._shared.mean() < _LEAST_LEFT)

    @property
    def to_learn_from(self) -> Dataset:
        return self.training if self.tested_on_training_data else self.training.subset(~self._shared)

    @property
    def warning(self) -> str | None:
        if self.tested_on_training_data:
            return (
                "The model is measured on samples that it was trained on, so the figures say nothing of new data. "
                "Give `data` and `train.data` the two sides of a `split`."
            )
        count = self._shared.sum()
        return (
            f"{count:,} training samples are also in `data`, and were left out of training."
            if count
            else None
        )


def training_settings(spec: Spec, given: object = None) -> DataSettings:
    """`given` is training data from Python. Both sets need one size, so the test set's holds for both."""
    own, test = spec.train[0].data, spec.data
    if given is None and not own.path:
        raise InputError("There is no training data. Set train.data.path.")
    if own.size or not test.size:
        return own
    return own.model_copy(update={"size": test.size, "fit": own.fit or test.fit})


def start(spec: Spec, trainer: Trainer, materials: Materials) -> tuple[Subject, Callable[[int], nn.Module]]:
    """The training data with the model to start from, and what makes that network for a seed."""
    architecture, data = trainer.architecture, materials.to_learn_from
    if architecture is not None:
        return start_of(spec, architecture, data)[0], lambda seed: fresh_network(architecture, data, seed)
    assert materials.source is not None
    subject, _ = subject_of(spec, materials.source, data)
    return subject, lambda _: deepcopy(subject.model.module()).requires_grad_()
