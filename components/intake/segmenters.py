"""What a segmenter's output means, and its masks in the same terms."""

from dataclasses import replace
from math import ceil, prod

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.array_files import DiskArray, scratch_file
from proofmark.components.data.dataset import Dataset, Truth
from proofmark.components.data.labels import by_names
from proofmark.components.data.masks import highest_class
from proofmark.components.errors import InputError
from proofmark.components.intake.trial import Fitted, Trial
from proofmark.components.judge import Judge
from proofmark.components.models.guards import listed
from proofmark.components.models.masks import Maps, MaskHead, Values
from proofmark.components.models.named import Outputs, outputs_of
from proofmark.components.models.settings import ModelSettings
from proofmark.components.problems.segmentation import Segmentation

_STRIDES = (1, 2, 4, 8, 16, 32)
_CUSTOMARY = ("logits", "out", "masks", "mask")


def looks_like_maps(outputs: Outputs, data: Dataset, settings: ModelSettings) -> bool:
    size = data.shape[1:]
    named = [values for name, values in outputs.items() if settings.output_name in (None, name)]
    return (
        bool(named)
        and min(size) > 1
        and all(size in (values.shape[1:3], values.shape[1:][-2:]) for values in named)
    )


def read_segmenter(trial: Trial) -> Fitted:
    data, size = trial.data, trial.data.shape[1:]
    if not 0 <= (trial.tolerance or 0) <= 1:
        raise InputError(
            "For segmentation, tolerance is how far an image's IoU may fall short of 1, such as 0.3."
        )
    fits = {name: _arrangement(name, values, trial) for name, values in trial.outputs[0].items()}
    scored = [name for name in fits if fits[name] and trial.outputs[0][name].is_floating_point()]
    name = trial.choose(
        filter(fits.get, fits),
        (*_CUSTOMARY, *scored * (len(scored) == 1)),
        f"a map of an image of size {size}",
    )
    maps = fits[name]
    assert maps is not None
    seen = _seen(trial, maps)
    maps = replace(maps, values=_values(seen, trial))
    highest, position = highest_class(data) if data.truth else (0, 0)
    count = max(2, maps.planes)
    if maps.values == "labels":
        count = len(trial.names) or max(2, highest + 1, int(seen.max()) + 1)
    if trial.names and len(trial.names) != count:
        raise InputError(f"model.classes lists {len(trial.names)} labels, but the model has {count} classes.")
    head, problem = MaskHead(maps, count, size), Segmentation(count, trial.tolerance)
    model = trial.model(head)
    if data.truth and data.truth.named and trial.names and data.labels != "outputs":
        data = _renumbered(data, trial.names)
    elif highest >= count:
        raise InputError(
            f"The mask of sample {position} has the class {highest}, but the model has {count} classes, from 0. "
            "Say what the masks' values mean in data.mask_values."
        )
    classes = trial.names or (data.classes if len(data.classes) == count else tuple(map(str, range(count))))
    data = replace(data, classes=classes, labels="outputs") if data.truth else data
    data = data if data.truth else _predicted(replace(data, classes=classes), Judge(model, problem), problem)
    data = data.noting(warnings=_if_constant(trial, head, problem, data))
    output = f"'{name}': {maps.planes} plane(s) of {maps.values}" + ", enlarged" * (maps.size != size)
    return Fitted(model, head, data, problem, {"Output": output, "Classes": f"{count}: {listed(classes)}"})


def _if_constant(trial: Trial, head: MaskHead, problem: Segmentation, data: Dataset) -> list[str]:
    assert data.truth is not None
    y = torch.from_numpy(data.truth.read(data.position[trial.rows]))
    _, labelled, answered = (each.sum(0) for each in problem.tally(torch.cat([*map(head, trial.outputs)]), y))
    note = (
        f"The model answers '{data.classes[answered.argmax()]}' at every pixel of {len(y)} samples. "
        "A constant model looks robust and is useless."
    )
    return [note] if answered.count_nonzero() == 1 < labelled.count_nonzero() else []


def _arrangement(name: str, values: Tensor, trial: Trial) -> Maps | None:
    """At the image's size, or smaller by a network's stride. A map that is cropped fits neither."""
    shape, (height, width) = tuple(values.shape[1:]), trial.data.shape[1:]
    if len(shape) == 1 and shape[0] % (height * width) == 0:
        return Maps(name, shape[0] // (height * width), (height, width))
    if len(shape) not in (2, 3):
        return None
    options = [Maps(name, prod(shape[:-2]), (shape[-2], shape[-1]))]
    if len(shape) == 3:
        options.insert(0 if trial.adapter.order else 1, Maps(name, shape[2], (shape[0], shape[1]), True))
    for stride in _STRIDES:
        sizes = ((height // stride, width // stride), (ceil(height / stride), ceil(width / stride)))
        if found := [maps for maps in options if maps.size in sizes and (stride == 1 or min(maps.size) > 1)]:
            return found[0]
    return None


def _seen(trial: Trial, maps: Maps) -> Tensor:
    """(pixels, planes) on real images, and on the extremes of the range, where logits would leave [0, 1]."""
    low, high = trial.data.input_range or (0, 1)
    noise = torch.rand(trial.x[:1].shape, generator=torch.Generator().manual_seed(0))
    extremes = (low + (high - low) * share for share in (0 * noise, noise, noise.round(), 0 * noise + 1))
    outputs = [*trial.outputs[:8], *(outputs_of(trial.source, trial.adapter, x) for x in extremes)]
    planes = torch.stack([each[maps.name].reshape(maps.shape) for each in outputs])
    pixels = (planes if maps.planes_last else planes.movedim(1, -1)).flatten(0, 2)
    return pixels[~pixels.isnan().any(1)]


def _values(seen: Tensor, trial: Trial) -> Values:
    said, single = trial.settings.output, seen.shape[1] == 1
    within = bool(((seen >= -1e-6) & (seen <= 1 + 1e-6)).all())
    if said == "probabilities" and not within:
        raise InputError("model.output says probabilities, but the model's answers lie outside [0, 1].")
    if said == "log_probabilities" and single:
        raise InputError("A single plane of log-probabilities is not read. Export the logits.")
    if single and not said and not within and (seen >= 0).all():
        if seen.is_floating_point() and (seen != seen.round()).any():
            raise InputError("The model's one plane is never negative, yet no probability. Set model.output.")
        return "labels"
    if single and not seen.is_floating_point():
        return "labels"
    if not within or said in ("logits", "log_probabilities"):
        return "logits"
    return "probabilities" if single or ((seen.sum(1) - 1).abs() <= 2e-3).all() else "sigmoids"


def _renumbered(data: Dataset, names: tuple[str, ...]) -> Dataset:
    assert data.truth is not None
    read, table = data.truth.read, np.array([0, *by_names(data.classes[1:], names), -1])
    if -1 in table[:-1]:
        raise InputError(
            f"The class '{data.classes[table.argmin()]}' is not one of the model's: {listed(names)}. "
            "List the label of each output in model.classes."
        )
    return replace(data, truth=replace(data.truth, read=lambda positions: table[read(positions)]))


def _predicted(data: Dataset, judge: Judge, problem: Segmentation) -> Dataset:
    masks = DiskArray(scratch_file(), (len(data), *data.shape[1:]), np.dtype(np.int16))
    row: dict[int, int] = {}
    for batch in data.batches():
        for position, answer in zip(
            batch.position.tolist(), problem.answer(judge.outputs(batch.x)), strict=True
        ):
            height, width = data.placement(position).placed if data.placement else data.shape[1:]
            mask = answer.view(data.shape[1:]).numpy()
            mask[height:], mask[:, width:], row[position] = -1, -1, len(row)
            masks[row[position]] = mask
    truth = Truth("masks", lambda positions: masks[np.array([*map(row.get, positions)])].astype(np.int64))
    return replace(data, truth=truth, labels="predicted")
