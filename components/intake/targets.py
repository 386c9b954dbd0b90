"""What the model's outputs mean, and the targets that they are measured against."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.labels import MANY_LABELS, as_values, match_outputs
from proofmark.components.errors import InputError
from proofmark.components.models.adapter import Adapter
from proofmark.components.models.conversion import answers
from proofmark.components.models.outputs import Output, recognise
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import Source
from proofmark.components.settings import ProblemKind
from proofmark.components.subject import Subject


def find_output(
    source: Source,
    adapter: Adapter,
    settings: ModelSettings,
    data: Dataset,
    problem: ProblemKind | None,
    samples: Tensor,
) -> Output:
    """`values` for a regression, and otherwise the kind of scores."""
    if problem == "regression" or (data.labels != "none" and not data.classes):
        return "values"
    clean = answers(source, adapter, samples)
    seen = recognise(clean)
    if settings.output and settings.output != "logits" and clean.shape[1] > 1 and settings.output != seen:
        raise InputError(f"model.output says {settings.output}, but the model's answers are {seen}.")
    if settings.output == "probabilities" and seen != "probabilities":
        raise InputError("model.output says probabilities, but the model's answers lie outside [0, 1].")
    if not settings.output and seen != "logits":
        others = [answers(source, adapter, data.batch(slice(200)).x)] if data.kind == "text" else None
        seen = recognise(torch.cat([clean, *(others or _far_answers(source, adapter, samples))]))
    if clean.shape[1] > 1 or settings.output:
        return settings.output or seen
    if problem or settings.classes or data.labels == "names" or (data.classes and len(data.classes) <= 2):
        return seen
    if seen == "probabilities" and data.labels == "none":
        return seen
    if len(data.classes) > MANY_LABELS:
        return "values"
    labels = f"{len(data.classes)} different labels" if data.classes else "no labels"
    raise InputError(
        f"The model gives one number and the data has {labels}. Set problem: regression if it is a value, "
        "or problem: classification if it is the score of one of two classes."
    )


def _far_answers(source: Source, adapter: Adapter, samples: Tensor) -> list[Tensor]:
    """Logits can look like probabilities on a few samples, but not on inputs far from the data."""
    noise = torch.rand((4, *samples.shape[1:]), generator=torch.Generator().manual_seed(0))
    size, found = samples.abs().max().clamp(min=1), []
    for x in (noise, (noise - 0.5) * 10 * size, noise * 1000 * size):
        with suppress(InputError):  # A model may refuse input that it was not made for.
            found.append(answers(source, adapter, torch.cat([x, -x])))
    return found


def align_targets(subject: Subject, names: tuple[str, ...], samples: Tensor) -> Dataset:
    """The subject's data with targets in the terms of the model's outputs, whose labels are `names`."""
    data, outputs = subject.data, subject.model.scores(samples[:1]).shape[1]
    if subject.problem.kind == "regression":
        return _predicted(subject, ()) if data.labels == "none" else _values(data, outputs)
    if names and len(names) != outputs:
        raise InputError(f"model.classes lists {len(names)} labels, but the model has {outputs} classes.")
    if data.labels == "none":
        return _predicted(subject, names or tuple(map(str, range(outputs))))
    if data.labels in ("outputs", "predicted") and len(data.classes) == outputs:
        return data
    return match_outputs(data, outputs, names)


def _values(data: Dataset, outputs: int) -> Dataset:
    data = as_values(data) if data.classes else data
    if data.y.shape[1] != outputs:
        raise InputError(
            f"The model gives {outputs} value(s) for each sample, but each target has {data.y.shape[1]}. "
            "If the model is a classifier, its labels must be whole numbers, names or one-hot rows."
        )
    return data


def _predicted(subject: Subject, classes: tuple[str, ...]) -> Dataset:
    outputs = (subject.judge.outputs(batch.x) for batch in subject.data.batches())
    y = np.concatenate([(each.argmax(1) if classes else each).numpy() for each in outputs])
    return replace(subject.data, y=y, classes=classes, labels="predicted")
