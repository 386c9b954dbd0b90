"""The further models and data that studies name, and data that no model will read."""

from dataclasses import replace

import numpy as np

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import CallableSource, Source
from proofmark.components.subject import Subject
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec import Spec


def other_data(spec: Spec, settings: DataSettings, source: Source, like: Dataset) -> Dataset:
    """Encoded as the spec's data is. Its labels, if it has any, need not be the model's."""
    return data_of(
        spec.model_copy(update={"problem": None}), settings, source, like=replace(like, labels="none")
    )


def other_subject(
    spec: Spec, settings: ModelSettings, source: Source, subject: Subject, given: object = None
) -> Subject:
    """Another model on the spec's samples, which are read anew in the form that it takes."""
    settings = settings.model_copy(update={"input_range": settings.input_range or spec.model.input_range})
    spec = spec.model_copy(update={"model": settings, "problem": subject.problem.kind})
    other, _ = subject_of(spec, source, data_of(spec, spec.data, source, given))
    ours, theirs = subject.data, other.data
    same_targets = ours.y.shape == theirs.y.shape and (
        ours.labels == "predicted" or np.array_equal(ours.y, theirs.y)
    )
    if not same_targets or len(ours.classes) != len(theirs.classes):
        raise InputError(
            f"{settings.path} must have the same outputs, in the same order, as the spec's model."
        )
    return other


def no_model() -> Source:
    """Asks nothing of the data: neither a shape nor labels."""
    return CallableSource(lambda x: x, None)
