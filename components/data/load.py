"""Load data, whatever its format."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from proofmark.components.data.arrays import read_array_files
from proofmark.components.data.dataset import BATCH_VALUES, Dataset
from proofmark.components.data.images import read_image_folders
from proofmark.components.data.labels import MANY_LABELS, as_values, encode_labels, match_outputs, own_classes
from proofmark.components.data.request import Request
from proofmark.components.data.sampling import sample, split
from proofmark.components.data.sentences import from_sentences, holds_sentences
from proofmark.components.data.settings import DataSettings, Grouping
from proofmark.components.data.windows import flat_targets
from proofmark.components.errors import InputError
from proofmark.components.models.guards import listed
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import Signature, Source
from proofmark.components.settings import ProblemKind

_ARRAYS = (".npz", ".npy")
_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xlsm")
_ROUND_OFF = 1e-6
"""How far outside the input range a value may lie, as a share of the range."""


def load_data(
    settings: DataSettings,
    *,
    source: Source | None,
    model: ModelSettings,
    problem: ProblemKind | None,
    seed: int,
    given: object | None = None,
    like: Dataset | None = None,
) -> Dataset:
    """The chosen samples, read on demand.

    `source` is None for a model that is yet to be trained. `given` is a torch dataset or an (x, y) pair.
    `like` is the training set, whose shape, classes and table encoding this data must share.
    """
    request = Request(settings, model, source.signature if source else Signature(), like, source is None)
    data = _read(request, given)
    data = replace(
        data,
        input_range=request.input_range(data.kind),
        structure=replace(data.structure, split_by=_split_by(data, settings)),
    )
    data = _choose(_label(data, request, problem), settings, seed)
    _check_values(data)
    return _compare(data, like) if like else data


def _read(request: Request, given: object | None) -> Dataset:
    paths = request.settings.path
    if given is not None:
        from proofmark.components.data.objects import from_python

        return (from_sentences if holds_sentences(given) else from_python)(given, request)
    if not paths:
        raise InputError("There is no data. Set data.path.")
    forms = {_form(path) for path in paths}
    if len(forms) > 1:
        raise InputError(f"data.path mixes {' and '.join(sorted(forms))}. List files of one kind.")
    if forms == {"tables"}:
        from proofmark.components.data.tables import read_tables

        return read_tables(paths, request)
    return (read_image_folders if forms == {"folders"} else read_array_files)(paths, request)


def _form(path: Path) -> str:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        return "folders"
    if not path.is_file() or path.suffix.lower() not in _ARRAYS + _TABLES:
        raise InputError(f"{path} is not a folder of images or one of: {' '.join(_ARRAYS + _TABLES)}.")
    return "arrays" if path.suffix.lower() in _ARRAYS else "tables"


def _split_by(data: Dataset, settings: DataSettings) -> Grouping:
    has_time, has_group = data.structure.time is not None, data.structure.group is not None
    lacks_time = (settings.time or settings.window) and not has_time
    if lacks_time or (settings.keep_together and not has_group) or len(settings.groups) > len(data.groups):
        raise InputError("This data has no columns for data.groups, keep_together, time or window to use.")
    return settings.split_by or ("time" if has_time else "group" if has_group else "class")


def _label(data: Dataset, request: Request, problem: ProblemKind | None) -> Dataset:
    like = request.like
    if like and like.labels == "outputs":
        problem = problem or ("classification" if like.classes else "regression")
    if request.from_scratch and data.labels == "none":
        raise InputError("Training needs labels: 'y' in an .npz, a folder for each class, or data.target.")
    data = encode_labels(flat_targets(data), problem)
    if data.labels not in ("numbers", "names"):
        return data
    if like and like.labels == "outputs":
        return match_outputs(data, len(like.classes), like.classes)
    if not request.from_scratch:
        return data
    if not problem and data.labels == "numbers" and data.kind != "image" and _look_like_values(data):
        return as_values(data)
    classes = request.model.classes or own_classes(data)
    if len(classes) < 2:
        raise InputError(f"Every label is '{classes[0]}'. Training needs at least two classes.")
    return match_outputs(data, len(classes), classes)


def _look_like_values(data: Dataset) -> bool:
    if len(data.classes) <= MANY_LABELS:
        return False
    if int(data.classes[-1]) - int(data.classes[0]) >= len(data.classes):
        return True
    raise InputError(
        f"The labels are the {len(data.classes)} whole numbers from {data.classes[0]} to {data.classes[-1]}, "
        "which may be classes or values. Set problem to classification or regression."
    )


def _choose(data: Dataset, settings: DataSettings, seed: int) -> Dataset:
    total, steps, notes = len(data), [], []
    if settings.split:
        data = split(data, settings.split.share, settings.split.seed)[settings.split.take == "test"]
        steps.append(f"the {settings.split.take} side of a split by {data.structure.split_by}")
    if settings.sample and settings.sample < len(data):
        data = sample(data, settings.sample, settings.sample_by, seed)
        steps.append(f"drawn by {settings.sample_by}")
    if settings.limit and settings.limit < len(data):
        whole, data = data, data.subset(slice(settings.limit))
        steps.append("the first ones")
        if data.classes and len(data) > 4 and (np.diff(whole.y) >= 0).all() and data.y[-1] < whole.y[-1]:
            notes.append(
                "The data is sorted by class, so data.limit keeps only "
                f"{listed(data.classes[index] for index in np.unique(data.y))}. Use data.sample instead."
            )
    return data.noting({"Samples": ", ".join([f"{len(data):,} of {total:,}", *steps])}, notes)


def _check_values(data: Dataset) -> None:
    """Refuse values that are not finite or lie outside the input range, before any work starts."""
    if data.scaled or data.kind == "text":
        return
    low, high = data.input_range or (-np.inf, np.inf)
    slack, step = _ROUND_OFF * (high - low), max(1, BATCH_VALUES // int(np.prod(data.shape)))
    for start in range(0, len(data), step):
        positions = data.position[start : start + step]
        values = data.read(positions).reshape(len(positions), -1)
        if not (finite := np.isfinite(values).all(1)).all():
            raise InputError(f"Sample {positions[finite.argmin()]} holds NaN or infinity. Fill or remove it.")
        if values.min() < low - slack or values.max() > high + slack:
            raise InputError(
                f"The data has values from {values.min():.6g} to {values.max():.6g}, outside the input range "
                f"[{low:g}, {high:g}]. Set model.input_range to the valid range, which is also the unit of "
                "every budget, or give the data before it is normalised and set model.normalize."
            )


def _compare(data: Dataset, like: Dataset) -> Dataset:
    if data.kind != like.kind or (data.shape != like.shape and data.kind != "text"):
        raise InputError(
            f"The test samples ({data.kind}, shape {data.shape}) differ from the training samples "
            f"({like.kind}, shape {like.shape})."
        )
    if data.files == like.files:
        shared = len(np.intersect1d(data.position, like.position)) if data.files else 0
        note = f"{shared:,} test samples are also training samples, so the results flatter. Set split on both sets."
    else:
        shared = len(set(data.files) & set(like.files))
        note = f"The test and training data share {shared:,} file(s), so the results may flatter."
    return data.noting(warnings=[note] if shared else [])
