"""One perturbation over a whole data set and its list of levels."""

from time import perf_counter

import numpy as np

from proofmark.components.condition import Condition
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.progress import progress
from proofmark.components.subject import Subject


def sweep_perturbation(perturbation: Perturbation, subject: Subject, seed: int) -> list[Condition]:
    """A condition per level. A sample's randomness depends only on the seed and its position."""
    conditions = [
        Condition("perturbation", perturbation.method, level=level) for level in perturbation.levels
    ]
    with progress(perturbation.method, len(subject.data) * len(conditions)) as advance:
        for batch in subject.data.batches():
            for level, condition in zip(perturbation.levels, conditions, strict=True):
                started = perf_counter()
                randoms = [np.random.default_rng([seed, position]) for position in batch.position]
                x = perturbation.apply(batch.x, level, randoms) if level else batch.x
                if subject.data.input_range is not None:
                    x = x.clamp(*subject.data.input_range)
                condition.add_rows(batch.position, subject.problem.columns(subject.judge.outputs(x), batch.y))
                condition.seconds += perf_counter() - started
                advance(len(x))
    return conditions
