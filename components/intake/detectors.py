"""What a detector's outputs mean, and its boxes in the same terms.

Shapes and names leave several readings open. The customary one is taken, unless another finds the true boxes
of a few samples clearly better.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from proofmark.components.data import limits
from proofmark.components.data.boxes import padded
from proofmark.components.data.dataset import Dataset, Truth
from proofmark.components.data.labels import by_names
from proofmark.components.errors import InputError
from proofmark.components.intake.readings import box_outputs, formats, readings
from proofmark.components.intake.trial import Fitted, Trial
from proofmark.components.judge import Judge
from proofmark.components.models.boxes import FINISHED, BoxHead, Reading
from proofmark.components.models.guards import listed
from proofmark.components.models.named import Outputs
from proofmark.components.problems.detection import Detection
from proofmark.components.problems.matching import overlaps

_CLEARLY_NEARER, _CLEARLY_BETTER = 0.1, 0.2
_SUREST = 100
_SUPPRESSION = {"classes": 0.7, "objectness": 0.45}
"""The defaults of YOLOv8 and YOLOv5, whose layouts these are."""


class Option(NamedTuple):
    head: BoxHead
    data: Dataset
    problem: Detection


def looks_like_boxes(outputs: Outputs) -> bool:
    """Of one sample. No classifier answers with a table of many rows and at least five columns."""
    if len(outputs) == 1:
        sides = sorted(next(iter(outputs.values())).shape[1:])
        return len(sides) == 2 and 5 <= sides[0] < sides[1]
    return any("box" in name.lower() or outputs[name].ndim == 3 for name in box_outputs(outputs))


def read_detector(trial: Trial) -> Fitted:
    data, options = trial.data, []
    declared = len(data.classes) if data.truth and data.truth.form == "boxes" else None
    every = readings(trial, len(trial.names) or declared)
    for reading in every:
        head = _head(trial, reading)
        options += [Option(head, one, _problem(trial, reading, one)) for one in _numberings(trial, reading)]
    if not options:
        raise InputError(
            f"The data's classes, {listed(data.classes)}, are not the model's: "
            f"{listed(trial.names) or f'it has {every[0].classes(trial.outputs[0])}'}. "
            "List the label of each output in model.classes, or keep only some classes with data.objects."
        )
    faults = [-_severity(trial, option) for option in options] if declared else [0.0]
    head, data, problem = options[_clearly_best(faults, _CLEARLY_BETTER)]
    model = trial.model(head)
    if data.labels == "none":
        data = _predicted(data, Judge(model, problem), problem)
    overlap = f", unless a surer one overlaps it by {problem.suppression}" * (problem.suppression is not None)
    facts = {
        "Output": str(head.reading),
        "A box is reported": f"from a score of {problem.threshold:g}{overlap}",
    }
    return Fitted(model, head, data, problem, facts)


def _clearly_best(merits: Sequence[float], lead: float) -> int:
    """The first that is not clearly behind the best."""
    return next(index for index, merit in enumerate(merits) if not merit < max(merits) - lead)


def _head(trial: Trial, reading: Reading) -> BoxHead:
    room = max(FINISHED, *(reading.parts(outputs)[0].shape[1] for outputs in trial.outputs))
    heads = [BoxHead(one, trial.data.shape[1:], room) for one in formats(trial, reading)]
    if len(heads) == 1 or not trial.data.truth:
        return heads[0]
    return heads[_clearly_best([_nearness(trial, head) for head in heads], _CLEARLY_NEARER)]


def _nearness(trial: Trial, head: BoxHead) -> float:
    """How well the surest boxes cover the true ones, whatever their class."""
    assert trial.data.truth is not None
    covers = [torch.zeros(1)]
    for outputs, truth in zip(
        trial.outputs, trial.data.truth.read(trial.data.position[trial.rows]), strict=True
    ):
        every, true = head(outputs).view(-1, 6).nan_to_num(0), torch.from_numpy(truth[truth[:, 4] >= 0])
        surest = every[every[:, 4].topk(min(_SUREST, len(every))).indices]
        weight = surest[:, 4:5] / surest[:, 4].max().clamp(min=1e-30)
        covers.append((overlaps(surest[:, :4], true[:, :4], true[:, 5] < 0) * weight.sqrt()).amax(0))
    return float(torch.cat(covers).mean())


def _severity(trial: Trial, option: Option) -> float:
    assert option.data.truth is not None
    y = torch.from_numpy(option.data.truth.read(option.data.position[trial.rows]))
    # False boxes of classes that the data lacks count here, or a reading would gain by naming only those.
    severity = replace(option.problem, known=()).severity(torch.cat([*map(option.head, trial.outputs)]), y)
    return float(severity.clamp(max=3).mean())


def _problem(trial: Trial, reading: Reading, data: Dataset) -> Detection:
    settings = trial.settings
    # DETR and its like are trained to give each object one box.
    distinct = reading.scoring == "labelled" or reading.background == "last" or reading.scores == "logits"
    overlap = settings.nms_iou or (1 if distinct else _SUPPRESSION[reading.scoring])
    known = data.truth.present if data.truth else ()
    if not data.truth and data.objects:
        known = tuple(by_names(data.objects, trial.names or tuple(map(str, range(limits.CLASSES)))))
        if -1 in known:
            raise InputError(f"The model has no class '{data.objects[known.index(-1)]}'. See model.classes.")
    return Detection(settings.score_threshold, overlap if overlap < 1 else None, known, trial.tolerance)


def _numberings(trial: Trial, reading: Reading) -> Iterator[Dataset]:
    """The data with its classes numbered as the model's may be."""
    data, names, count = trial.data, trial.names, reading.classes(trial.outputs[0])
    if not data.truth or data.labels in ("outputs", "predicted"):
        yield data if data.truth else replace(data, classes=names)
        return
    truth, ways = data.truth, {}
    if names and truth.named:
        ways["by name"] = by_names(data.classes, names)
    else:
        first = int(reading.background == "first")
        in_order = {"in order": [*range(first, first + len(truth.numbers))]} if truth.named else {}
        ways = (
            (in_order if count == first + len(truth.numbers) else {})
            | {"by number": [*truth.numbers]}
            | in_order
        )
        if count is None or first:
            ways["by number, from 1"] = [number + 1 for number in truth.numbers]
    for rule, index in ways.items():
        used = [index[label] for label in truth.present] or index
        if min(used, default=0) >= 0 and max(used, default=0) < (count or len(names) or np.inf):
            yield _renumbered(data, index, names, rule)


def _renumbered(data: Dataset, index: list[int], names: tuple[str, ...], rule: str) -> Dataset:
    truth, table = data.truth, np.array([*index, -1])
    assert truth is not None

    def read(positions: np.ndarray) -> np.ndarray:
        boxes = truth.read(positions)
        boxes[..., 4] = table[boxes[..., 4].astype(int)]
        return boxes

    own = dict(zip(index, data.classes, strict=True))
    classes = names or tuple(own.get(number, str(number)) for number in range(max(index, default=0) + 1))
    matched = replace(truth, read=read, present=tuple(index[label] for label in truth.present))
    pairs = listed((f"{label} → {number}" for label, number in zip(data.classes, index, strict=True)), 8)
    data = replace(data, truth=matched, classes=classes, labels="outputs")
    return data.noting({"Label → output": f"{pairs} ({rule})"})


def _predicted(data: Dataset, judge: Judge, problem: Detection) -> Dataset:
    boxes = {
        position: np.pad(problem.reported(output)[:, [0, 1, 2, 3, 5]].numpy(), ((0, 0), (0, 1)))
        for batch in data.batches()
        for position, output in zip(batch.position.tolist(), judge.outputs(batch.x), strict=True)
    }
    most = max(1, *map(len, boxes.values()))
    truth = Truth("boxes", lambda positions: padded([boxes[position] for position in positions], most))
    return replace(data, truth=truth, labels="predicted")
