"""Keeping the test samples out of training, where both come from one file."""

from hashlib import sha256

import numpy as np

from proofmark.components.data.dataset import Dataset


def shared_samples(training: Dataset, test: Dataset) -> np.ndarray:
    """Which training samples are test samples too. Equal rows of different files are chance, not a leak."""
    if not set(training.files) & set(test.files):
        return np.zeros(len(training), bool)
    if training.files == test.files:
        return np.isin(training.position, test.position)
    known = set(_digests(test))
    return np.array([digest in known for digest in _digests(training)])


def _digests(data: Dataset) -> list[bytes]:
    return [sha256(x.tobytes()).digest() for batch in data.batches() for x in batch.x.numpy()]
