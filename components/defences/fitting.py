"""Detectors learn from some samples, and get their thresholds from others."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, prod

import torch
from torch import Tensor

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.sampling import sample, split
from proofmark.components.defences.detectors import DETECTORS, Detector, Distance, Energy, Learned
from proofmark.components.defences.examples import Disturber, in_memory, outputs_of, self_labelled
from proofmark.components.errors import InputError
from proofmark.components.problems.classification import Classification
from proofmark.components.subject import Subject
from proofmark.components.training.course import Course
from proofmark.components.training.loop import train
from proofmark.components.training.methods.vanilla import Vanilla

_MOST_VALUES, _MOST_SAMPLES = 2**23, 2000
_UPDATES = 600


def fit_detectors(
    names: Sequence[str],
    data: Dataset,
    subject: Subject,
    disturber: Disturber | None,
    false_alarms: float,
    seed: int,
) -> dict[str, Detector]:
    """Each raises `false_alarms` on clean data. The data's labels are not used."""
    learning, held_out = split(self_labelled(subject, data), 0.5, seed)
    if len(held_out) < (needed := ceil(1 / false_alarms - 1 - 1e-9)):
        raise InputError(
            f"A threshold for {false_alarms:.2%} false alarms needs {needed} held-out samples, and has "
            f"{len(held_out)}. Give more data, or raise false_alarms."
        )
    learning, detectors = manageable(learning, seed), {}
    for name in names:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            detector = DETECTORS[name](data.shape, (subject.data.input_range or (0.0,))[0])
        if isinstance(detector, Distance):
            detector.fit(learning.batch(slice(None)).x)
        if isinstance(detector, Learned):
            assert disturber is not None
            _teach(detector, learning, disturber)
        if isinstance(detector, Energy) and outputs_of(subject, learning).logsumexp(1).abs().max() < 1e-2:
            raise InputError("The model gives probabilities, whose energy is always 0. Use the detector msp.")
        detector.eval().requires_grad_(False).calibrate(_scores(detector, subject, held_out), false_alarms)
        detectors[name] = detector
    return detectors


def manageable(data: Dataset, seed: int) -> Dataset:
    """As many samples as are worth holding in memory."""
    return sample(data, min(_MOST_SAMPLES, max(50, _MOST_VALUES // prod(data.shape))), "class", seed)


def _teach(detector: Learned, data: Dataset, disturber: Disturber) -> None:
    clean = data.batch(slice(None)).x
    disturbed = [disturber.copies(kind, data) for kind in (*disturber.attacks, "gaussian", "uniform")]
    detector.fit_scale(clean)
    x = detector.standardised(torch.cat([*[clean] * len(disturbed), *disturbed]))
    lessons = replace(
        in_memory(data, x, (torch.arange(len(x)) >= len(x) // 2).long()), classes=("clean", "disturbed")
    )
    trainer = Vanilla(epochs=min(100, ceil(_UPDATES * 64 / len(x))), learning_rate=1e-2)
    course = Course(lessons, Classification(), disturber.seed, disturber.subject.device)
    detector.network = train(trainer, detector.network, course).network


@torch.no_grad()
def _scores(detector: Detector, subject: Subject, data: Dataset) -> Tensor:
    model = subject.judge.outputs
    return torch.cat([detector(batch.x, model(batch.x), model) for batch in data.batches()])
