"""Replays one model's measurements: their figures, and the examples saved beside them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

import numpy as np
import torch

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.comparison.footing import Footing
from proofmark.components.comparison.paired import by_figure, source_of
from proofmark.components.data.dataset import Dataset
from proofmark.components.dossier.refutation import Replayed, replay_examples
from proofmark.components.judge import Judge
from proofmark.components.replay.changes import RESULT
from proofmark.components.replay.findings import Replay
from proofmark.components.replay.properties import count_counterexample
from proofmark.components.reporting.measured import Measured
from proofmark.components.reporting.stored import TABLE, Samples, StoredRun, inside
from proofmark.components.threat import Domain
from proofmark.components.threats import threat_for

_OF_ONE_KIND = {"attacks": "attack", "perturbations": "perturbation", "certificates": "certificate"}
_OF_NO_FIGURE = {"name", "device", "properties", "studies", "requirements", "train", "exports"}
_OF_NO_FIGURE |= {"dossier", "debiai", "audit", "scale"}
"""Sections of the spec. Any other bears on every figure."""


class Bench(NamedTuple):
    """What examples are checked with."""

    data: Dataset
    layout: np.ndarray
    domain: Domain
    judge: Judge | None
    """None if the model is not at hand."""


def replay_measurements(
    replay: Replay,
    run: StoredRun,
    model: Measured,
    bench_for: Callable[[Measurement], Bench | None],
    also_on: Callable[[Measurement], list[str | None]],
) -> None:
    """`also_on` gives the further files that a measurement rests on."""
    samples, footing, seen = Samples(inside(run.folder, model.folder)), Footing(run), set()
    for figure, one in by_figure(model.measurements).items():
        name = f"{model.name}{figure}"
        if not replay.stands(name, [*_rests_on(replay, model, one), *also_on(one)]):
            continue
        with replay.reading(name):
            if run.result.digest is None or RESULT in replay.changes:
                _check_figure(replay, name, one, samples, footing)
            if one.examples and one.examples not in seen and (bench := bench_for(one)):
                seen.add(one.examples)
                _check_examples(replay, name, one, samples, bench)


def _rests_on(replay: Replay, model: Measured, one: Measurement) -> Iterator[str | None]:
    yield from map(model.file, (TABLE, one.examples, one.arrays))
    yield from (model.model_file or "input:model", "input:data", "input:plugin")
    yield None if one.kind == "clean" else "input:mask"
    apart = _OF_NO_FIGURE | {section for section, kind in _OF_ONE_KIND.items() if kind != one.kind}
    apart |= {"constraints"} if one.kind == "clean" else set()
    yield from (
        key for key in replay.changes if key.startswith("spec:") and key[5:].partition("[")[0] not in apart
    )


def _check_figure(replay: Replay, name: str, one: Measurement, samples: Samples, footing: Footing) -> None:
    """Where no hash vouches for it."""
    metric = footing.metric(one.metric)
    if metric is None:
        replay.skip(f"The figures of the plugin's metric '{one.metric}': that needs --trust-code.")
    elif np.isclose(value := samples.view(source_of(one)).value(metric), one.value, 1e-6, 0, equal_nan=True):
        replay.checked[f"figures that follow from {TABLE}"] += 1
    else:
        replay.fail(name, f"It is recorded as {one.value:.6g}, but {TABLE} gives {value:.6g}.")


def _check_examples(replay: Replay, name: str, one: Measurement, samples: Samples, bench: Bench) -> None:
    with np.load(inside(samples.folder, str(one.examples))) as file:
        index, arranged = file["index"], file["x"]
    table, faults = samples.columns(one.condition), {}
    row_of = {position: row for row, position in enumerate(table["index"].tolist())}
    for position, outcome, error in _replayed(one, index, arranged, bench):
        row = row_of[position]
        if table["correct"][row]:
            outcome = Replayed(f"{TABLE} counts the sample as correct.")
        elif one.kind == "attack" and error is not None and not outcome.fault:
            recorded = table["squared_error"][row]
            if not np.isclose(error, recorded, 1e-2, 1e-8):
                outcome = Replayed(f"Its squared error is {error:.6g}, and not {recorded:.6g} as recorded.")
        if outcome.fault:
            faults[position] = outcome.fault
        elif bench.judge:
            count_counterexample(replay, outcome, "saved examples")
        else:
            replay.checked["saved examples within their region, without the model"] += 1
    for position, fault in list(faults.items())[:1]:
        replay.fail(
            name, f"{len(faults):,} of {len(index):,} examples do not replay. Sample {position}: {fault}"
        )


def _replayed(
    one: Measurement, index: np.ndarray, arranged: np.ndarray, bench: Bench
) -> Iterator[tuple[int, Replayed, float | None]]:
    """Each example's position and outcome, and its squared error if the problem has one."""
    threat = threat_for(str(one.norm), inf if one.level is None else one.level, bench.domain)
    row_of = {position: row for row, position in enumerate(index.tolist())}
    data = bench.data.subset(np.flatnonzero(np.isin(bench.data.position, index)))
    if len(data) != len(index):
        raise ValueError("an example is of no sample of the data")
    for batch in data.batches():
        positions, points = batch.position.tolist(), torch.empty_like(batch.x).contiguous()
        saved = arranged[[row_of[position] for position in positions]].astype(np.float32)
        points.view(len(points), -1)[:, bench.layout] = torch.from_numpy(saved).flatten(1)
        outcomes, errors = replay_examples(threat, bench.judge, batch.x, batch.y, points), None
        if bench.judge:
            outputs = torch.from_numpy(np.array([outcome.outputs for outcome in outcomes]))
            errors = bench.judge.problem.columns(outputs, batch.y).get("squared_error")
        yield from zip(positions, outcomes, [None] * len(points) if errors is None else errors, strict=True)
