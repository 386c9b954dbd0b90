"""The ways in which a detector's outputs can be read, the most customary first."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

import torch
from torch import Tensor

from proofmark.components.errors import InputError
from proofmark.components.intake.trial import Trial
from proofmark.components.models.boxes import Reading
from proofmark.components.models.named import Outputs
from proofmark.components.models.settings import Background, BoxFormat, Units

_LARGEST_SHARE = 3.0
"""A box may overhang its image, but in pixels it reaches further than this."""


def box_outputs(outputs: Outputs) -> list[str]:
    names = [
        name
        for name, values in outputs.items()
        if values.is_floating_point() and values.ndim >= 2 and values.shape[-1] == 4
    ]
    return [name for name in names if re.search("box|loc", name.lower())] or names


def readings(trial: Trial, classes: int | None) -> list[Reading]:
    """`classes` is how many the model is expected to have. The boxes' format is not settled yet."""
    first, settings = trial.outputs[0], trial.settings
    apart = len(first) > 1 and box_outputs(first) and not settings.output_name
    found = [
        reading
        for reading in (_apart(trial, classes) if apart else _packed(trial, classes))
        if settings.box_scores in (None, reading.scoring)
        and settings.background in (None, reading.background)
        and _fits_names(reading, trial)
    ]
    if not found:
        raise InputError(
            f"The model's outputs, {trial.shapes}, are not boxes with scores from 0 to 1"
            f"{f' for {len(trial.names)} classes' * bool(trial.names)}. Check model.box_scores, model.background "
            "and model.classes, and set model.output: logits if the scores are logits."
        )
    return [replace(one, units=settings.box_units or _units(trial, one)) for one in found]


def _fits_names(reading: Reading, trial: Trial) -> bool:
    """A background that comes last may be named too."""
    count, named = reading.classes(trial.outputs[0]), len(trial.names)
    return not named or count in (None, named, named - (reading.background == "last"))


def formats(trial: Trial, reading: Reading) -> list[Reading]:
    """Centres are the custom of YOLO and DETR, and corners that of boxes which are ready for use."""
    if trial.settings.box_format:
        return [replace(reading, format=trial.settings.box_format)]
    boxes = _joined(trial, reading)[0]
    ordered = (boxes[:, 2:] >= boxes[:, :2]).all(1).float().mean().nan_to_num(1) >= 0.99
    centred = reading.scoring != "labelled" and (not reading.scores or reading.logits)
    custom: tuple[BoxFormat, ...] = ("cxcywh", "xyxy") if centred else ("xyxy", "cxcywh")
    every = dict.fromkeys([*custom, *get_args(BoxFormat)])
    return [replace(reading, format=form) for form in every if ordered or form in ("cxcywh", "xywh")]


def _joined(trial: Trial, reading: Reading) -> tuple[Tensor, Tensor]:
    """The boxes and the further columns of all finite candidates."""
    rows = torch.cat([torch.cat(reading.parts(outputs), 2)[0] for outputs in trial.outputs])
    rows = rows[rows.isfinite().all(1)]
    return rows[:, :4], rows[:, 4:]


def _units(trial: Trial, reading: Reading) -> Units:
    boxes = _joined(trial, reading)[0]
    return "shares" if len(boxes) and 0 < boxes.max() <= _LARGEST_SHARE else "pixels"


def _are_probabilities(values: Tensor) -> bool:
    return bool(((values >= -1e-6) & (values <= 1 + 1e-6)).all())


def _packed(trial: Trial, classes: int | None) -> Iterator[Reading]:
    """One output, with a row or a column for each candidate, as YOLO gives it."""
    fitting = (
        name for name, values in trial.outputs[0].items() if values.ndim == 3 or values.shape[1:] == (6,)
    )
    name = trial.choose(fitting, ("output", "output0"), "the boxes with their scores")
    shape, logits = trial.outputs[0][name].shape, trial.settings.output == "logits"
    options = []
    for transposed in (False, True)[: len(shape) - 1]:
        plain = Reading(name, "classes", transposed=transposed, logits=logits, singly=len(shape) == 2)
        rest = _joined(trial, plain)[1]
        width = rest.shape[1]
        if (
            width == 2
            and (rest[:, 1] == rest[:, 1].round()).all()
            and (logits or _are_probabilities(rest[:, 0]))
        ):
            # An objectness and a single class that is certain look the same.
            certain = len(rest) > 0 and bool((rest[:, 1] == 1).all()) and classes == 1
            options.append(((False, width, certain or transposed, 1), replace(plain, scoring="labelled")))
        if width and len(shape) == 3 and (logits or _are_probabilities(rest)):
            options.append(((width != classes, width, not transposed and width > 1, 2), plain))
            if width > 1:
                rank = (width - 1 != classes, width, transposed, 2)
                options.append((rank, replace(plain, scoring="objectness")))
    yield from (reading for _, reading in sorted(options, key=lambda option: option[0]))


def _apart(trial: Trial, classes: int | None) -> Iterator[Reading]:
    """Boxes, scores and perhaps labels in an output each, as DETR and torchvision give them."""
    first = trial.outputs[0]
    for boxes in box_outputs(first):
        lead = first[boxes].shape[: min(2, first[boxes].ndim - 1)]
        others = {name: values for name, values in first.items() if name != boxes}
        single = [name for name, values in others.items() if values.shape in (lead, (*lead, 1))]
        labels = [
            name for name in single if not first[name].is_floating_point() or _says("label|class", name)
        ]
        several = [
            name for name, values in others.items() if values.ndim == 3 and lead[-1] in values.shape[1:]
        ]
        scores = [name for name in single if name not in labels] or several
        scores = [name for name in scores if _says("score|logit|conf|prob", name)] or scores
        if len(scores) == 2 and not labels:
            labels = [name for name in scores if all((one[name] % 1 == 0).all() for one in trial.outputs)][:1]
            scores = [name for name in scores if name not in labels]
        if len(scores) != 1 or len(labels) > 1:
            raise InputError(
                f"The model's outputs are {trial.shapes}, which does not tell which are the scores. "
                "Export it with the outputs 'boxes', 'scores' and, if it has them, 'labels'."
            )
        labelled = len(first[scores[0]].shape) == len(lead) or (labels and scores[0] in single)
        reading = Reading(boxes, "labelled" if labelled else "classes", scores[0], singly=len(lead) == 1)
        reading = replace(reading, labels=labels[0]) if labelled and labels else reading
        rest = _joined(trial, reading)[1]
        logits = trial.settings.output == "logits" or not _are_probabilities(
            rest[:, : 1 if labelled else None]
        )
        backgrounds: list[Background] = ["none"] if labelled else _backgrounds(rest, logits, classes)
        for background in backgrounds:
            yield replace(reading, logits=logits, background=background)


def _says(words: str, name: str) -> bool:
    return bool(re.search(words, name.lower())) and not ("label" in words and _says("score|logit", name))


def _backgrounds(scores: Tensor, logits: bool, classes: int | None) -> list[Background]:
    """Most candidates are about nothing, so a background class shows by winning."""
    if scores.shape[1] == 1:
        return ["none"]
    ends: list[Background] = ["last", "first"]
    wins = [float((scores.argmax(1) == end).float().mean()) for end in (scores.shape[1] - 1, 0)]
    ends = ends[::-1] if wins[1] > max(0.5, wins[0]) else ends
    exclusive = logits or ((scores.sum(1) - 1).abs() < 2e-3).all()
    likely = exclusive and scores.shape[1] != classes and (scores.shape[1] - 1 == classes or max(wins) > 0.5)
    return [*ends, "none"] if likely else ["none", *ends]
