"""Keeping the test samples out of training."""

from hashlib import sha256

import numpy as np

from proofmark.components.data.dataset import Dataset

_DISTINCT = 0.9
"""With fewer distinct samples than this share, as in a table of categories, equal rows are chance."""


def shared_samples(training: Dataset, test: Dataset) -> np.ndarray:
    """Which training samples are test samples too, whether of one file, a copy of it, or arrays from Python."""
    same_files = bool(training.files) and training.files == test.files
    if same_files and training.kind == "image":
        return np.isin(training.position, test.position)
    ours, theirs = _digests(training), _digests(test)
    if len(set(ours)) < _DISTINCT * len(ours):
        if not set(training.files) & set(test.files):
            return np.zeros(len(training), bool)
        if same_files:  # A position alone says too little: two sheets of one workbook both count from 0.
            known = set(zip(test.position.tolist(), theirs, strict=True))
            return np.array([one in known for one in zip(training.position.tolist(), ours, strict=True)])
    seen = set(theirs)
    return np.array([digest in seen for digest in ours])


def _digests(data: Dataset) -> list[bytes]:
    return [sha256(x.tobytes()).digest() for batch in data.batches() for x in batch.x.numpy()]
