"""Load data, whatever its format."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from proofmark.components.data.annotated import find_layout, read_annotated
from proofmark.components.data.arrays import read_array_files
from proofmark.components.data.dataset import BATCH_VALUES, Dataset
from proofmark.components.data.image_folders import read_image_folders
from proofmark.components.data.labels import MANY_LABELS, as_values, encode_labels, match_outputs, own_classes
from proofmark.components.data.masks import highest_class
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
    signature = source.signature if source else Signature()
    problem = problem or ("similarity" if settings.gallery else signature.problem)
    request = Request(settings, model, signature, like, source is None, problem)
    data = _read(request, given)
    data = replace(
        data,
        input_range=request.input_range(data.kind),
        structure=replace(data.structure, split_by=_split_by(data, settings)),
        objects=settings.objects,
    )
    if (settings.masks or settings.boxes) and not data.truth:
        raise InputError("data.masks and data.boxes go with images in a folder or an array.")
    data = _choose(_label(data, request, problem), request, seed)
    _check_values(data)
    if settings.gallery:
        data = _with_gallery(data, request)
    if like:
        _require_alike(data, like)
    return data


def _read(request: Request, given: object | None) -> Dataset:
    paths = request.settings.path
    if given is not None:
        from proofmark.components.data.objects import from_python

        return (from_sentences if holds_sentences(given) else from_python)(given, request)
    if not paths:
        raise InputError("There is no data. Set data.path.")
    if layout := find_layout(paths, request):
        return read_annotated(layout, request)
    forms = {_form(path) for path in paths}
    if len(forms) > 1:
        raise InputError(f"data.path mixes {' and '.join(sorted(forms))}. List files of one kind.")
    if forms == {"tables"}:
        from proofmark.components.data.tables import read_tables

        return read_tables(paths, request)
    return (read_image_folders if forms == {"folders"} else read_array_files)(paths, request)


def _with_gallery(data: Dataset, request: Request) -> Dataset:
    if request.problem != "similarity":
        raise InputError(f"data.gallery is for similarity, and the problem is {request.problem}.")
    own = {"path": request.settings.gallery, "labels": None, "groups": (), "keep_together": None, "time": ()}
    gallery = _read(replace(request, settings=request.settings.model_copy(update=own), like=data), None)
    gallery = encode_labels(replace(gallery, input_range=data.input_range), "classification")
    if gallery.shape != data.shape:
        raise InputError(
            f"The gallery's samples have shape {gallery.shape}, but the queries have {data.shape}."
        )
    _check_values(gallery)
    return replace(data, gallery=gallery, files=(*data.files, *gallery.files))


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
    if data.truth:
        return _with_own_classes(data, request) if request.from_scratch else data
    if problem == "similarity":
        return encode_labels(data, "classification")
    if problem == "counting":  # Folders may be named for their counts.
        spelt = data.y.dtype.kind == "U" and np.char.isdecimal(data.y).all()
        data, problem = replace(data, y=data.y.astype(float)) if spelt else data, "regression"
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


def _with_own_classes(data: Dataset, request: Request) -> Dataset:
    """The classes of a segmenter that is yet to be trained."""
    if data.truth is None or data.truth.form != "masks":
        return data
    if request.like and not (data.truth.named and data.classes != request.like.classes):
        return replace(data, classes=request.like.classes, labels="outputs")
    classes = (
        request.model.classes or data.classes or tuple(map(str, range(max(2, highest_class(data)[0] + 1))))
    )
    return replace(data, classes=classes, labels="outputs") if not request.like else data


def _look_like_values(data: Dataset) -> bool:
    if len(data.classes) <= MANY_LABELS:
        return False
    if int(data.classes[-1]) - int(data.classes[0]) >= len(data.classes):
        return True
    raise InputError(
        f"The labels are the {len(data.classes)} whole numbers from {data.classes[0]} to {data.classes[-1]}, "
        "which may be classes or values. Set problem to classification or regression."
    )


def _choose(data: Dataset, request: Request, seed: int) -> Dataset:
    settings, total, steps, notes = request.settings, len(data), [], []
    if settings.split:
        data = split(data, settings.split.share, settings.split.seed)[settings.split.take == "test"]
        steps.append(f"the {settings.split.take} side of a split by {data.structure.split_by}")
    if request.problem == "similarity":  # Fewer queries must not make the search easier.
        data = replace(data, gallery=data)
    if settings.sample and settings.sample < len(data):
        data = sample(data, settings.sample, settings.sample_by, seed)
        steps.append(f"drawn by {settings.sample_by}")
    if settings.limit and settings.limit < len(data):
        whole, data = data, data.subset(slice(settings.limit))
        steps.append("the first ones")
        if (
            data.classes
            and not data.truth
            and len(data) > 4
            and (np.diff(whole.y) >= 0).all()
            and data.y[-1] < whole.y[-1]
        ):
            notes.append(
                "The data is sorted by class, so data.limit keeps only "
                f"{listed(data.classes[index] for index in np.unique(data.y))}. Use data.sample instead."
            )
    if data.images and (settings.limit or settings.sample) and not data.gallery:
        data = replace(data, unread=frozenset(data.images) - {data.images[at] for at in data.position})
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


def _require_alike(data: Dataset, like: Dataset) -> None:
    if data.kind != like.kind or (data.shape != like.shape and data.kind != "text"):
        raise InputError(
            f"The test samples ({data.kind}, shape {data.shape}) differ from the training samples "
            f"({like.kind}, shape {like.shape})."
        )
