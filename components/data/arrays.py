"""Samples from arrays: `.npz`, `.npy`, and what Python passes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from proofmark.components.data.array_files import DiskArray, Rows, Stacked, open_npy, open_npz, read_labels
from proofmark.components.data.boxes import from_array, with_boxes
from proofmark.components.data.dataset import Dataset, Edit, Feature, Placement, Structure
from proofmark.components.data.masks import with_mask_arrays
from proofmark.components.data.request import Request, image_layout
from proofmark.components.errors import InputError
from proofmark.components.lazy import torch
from proofmark.components.settings import DataKind, ProblemKind


def read_array_files(paths: Sequence[Path], request: Request) -> Dataset:
    settings = request.settings
    if len(settings.time) > 1:
        raise InputError("For arrays, data.time names one array.")
    wanted = [*settings.groups, *settings.time, *filter(None, [settings.keep_together])]
    parts = [open_npz(p, wanted) if p.suffix.lower() == ".npz" else (open_npy(p), {}) for p in paths]
    forms = [
        (x.shape[1:], str(x.dtype), {name: (a.shape[1:], a.dtype.kind in "SU") for name, a in arrays.items()})
        for x, arrays in parts
    ]
    for path, form, (x, arrays) in zip(paths, forms, parts, strict=True):
        if form != forms[0]:
            raise InputError(f"{path} and {paths[0]} differ in the shape, type or names of their arrays.")
        _require_one_each(len(x), arrays, str(path))
    arrays = {name: _joined([each[name] for _, each in parts]) for name in parts[0][1]}
    if maps := settings.masks or settings.boxes:
        arrays["y"] = open_npy(maps)
    if settings.labels:
        arrays["y"] = read_labels(settings.labels)
    data = from_arrays(Stacked([x for x, _ in parts]), arrays, request)
    return replace(data, files=(*paths, *filter(None, [settings.labels, maps])))


def _joined(parts: list[Any]) -> Rows:
    return Stacked(parts) if isinstance(parts[0], DiskArray) else np.concatenate(parts)


def from_arrays(x: Rows, arrays: dict[str, Any], request: Request) -> Dataset:
    """`arrays` holds the labels `y`, and whatever else the settings name."""
    settings, count = request.settings, x.shape[0]
    if x.dtype.kind not in "biuf":
        raise InputError(f"The samples are of type {x.dtype}. They must be numbers.")
    _require_one_each(count, arrays, "the data")
    for name in (*settings.groups, *settings.time, *filter(None, [settings.keep_together])):
        if name not in arrays or len(arrays[name].shape) != 1:
            raise InputError(f"The data has no array '{name}' with one value for each sample.")
    y = arrays.get("y", np.zeros(count, np.int64))
    kind = settings.kind or _kind(x, y, request)
    stored, channels_last = _stored_shape(x.shape[1:], kind, request)
    shape = (stored[-1], *stored[:-1]) if channels_last else stored
    pixels = kind == "image" and x.dtype.kind == "u" and x.dtype.itemsize <= 2
    size = settings.size if kind == "image" and settings.size != shape[1:] else None

    def read(positions: np.ndarray, edit: Edit | None = None) -> np.ndarray:
        batch = x[positions].reshape(-1, *stored)
        batch = np.ascontiguousarray(np.moveaxis(batch, -1, 1) if channels_last else batch)
        batch = request.pixels_to_range(batch) if pixels else batch.astype(np.float32)
        if edit:
            batch = np.stack([*map(edit, batch, positions.tolist())])
        return _resized(batch, size) if size else batch

    names = [f"x{index}" for index in range(shape[0])] if kind == "table" else []
    annotated = kind == "image" and len(y.shape) > 2 and prod(y.shape[1:]) > 1
    placement = Placement((shape[-2], shape[-1]), size or (shape[-2], shape[-1])) if kind == "image" else None
    data = Dataset(
        kind,
        (shape[0], *size) if size else shape,
        np.arange(count),
        np.zeros(count, np.int64) if annotated else y[np.arange(count)],
        read,
        features=tuple(Feature(name, name) for name in names),
        groups={name: arrays[name] for name in settings.groups},
        labels="numbers" if "y" in arrays else "none",
        structure=Structure(
            group=arrays.get(settings.keep_together or ""), time=arrays.get("".join(settings.time))
        ),
        facts={"Stored as": f"{x.dtype} {x.shape}" + (", scaled to the input range" if pixels else "")},
        scaled=pixels,
        read_edited=read if kind == "image" else None,
        placement=placement and (lambda _: placement),
        channels_last=channels_last,
    )
    return _annotated(data, y, request) if annotated else data


def _annotated(data: Dataset, y: Rows, request: Request) -> Dataset:
    assert data.placement is not None
    own, shape = data.placement(0).own, y.shape[1:]
    boxes = len(shape) == 2 and shape[1] in (5, 6)
    if boxes and (shape != own or request.problem in ("detection", "counting")):
        return with_boxes(data, from_array(y[data.position], own), request.settings.objects)
    if len(shape) > 3 or own not in (shape[:2], shape[-2:]):
        raise InputError(
            f"Each label has shape {shape}. Give a class, a row of values, a mask of the image's size {own}, "
            "or boxes as rows of left, top, right, bottom and class."
        )
    return with_mask_arrays(data, y, request.settings)


def _require_one_each(count: int, arrays: dict[str, Any], where: str) -> None:
    for name, values in arrays.items():
        if values.shape[:1] != (count,):
            raise InputError(f"In {where}, 'x' has {count:,} samples but '{name}' has shape {values.shape}.")


def _kind(x: Rows, y: Rows, request: Request) -> DataKind:
    shape = x.shape[1:]
    if request.like:
        return request.like.kind
    if len(shape) > 2:
        return "image"
    if len(shape) == 2:
        taken = request.signature.shape or ()
        pixels = x.dtype in (np.uint8, np.uint16) or len(taken) == 3
        return "image" if pixels or _are_grey_images(shape, y, request.problem) else "series"
    if x.dtype == np.uint8 and request.model.input_range != (0, 255):
        raise InputError(
            "The samples are rows of 8-bit values. If they are pixels, save them with height and width, "
            "so that they are scaled to the input range. To take them as they are, set data.kind: table."
        )
    return "table"


def _are_grey_images(shape: tuple[int, ...], y: Rows, problem: ProblemKind | None) -> bool:
    """Or else series. Targets with two axes tell: they are masks, boxes or a forecast."""
    if problem in ("segmentation", "detection"):
        return True
    square = shape[0] == shape[1] >= 8
    if len(y.shape) != 3 or prod(y.shape[1:]) == 1:
        return square
    if problem == "regression":
        return False
    if y.shape[1:] == shape:
        return square or (y.dtype.kind in "biu" and min(shape) >= 8)
    return square and y.shape[2] in (5, 6)


def _stored_shape(shape: tuple[int, ...], kind: DataKind, request: Request) -> tuple[tuple[int, ...], bool]:
    """One sample's shape with its channel axis, and whether that axis comes last."""
    if kind == "table":
        return (prod(shape),), False
    axes = 3 if kind == "image" else 2
    if len(shape) == axes - 1:
        return (1, *shape), False
    if len(shape) != axes:
        raise InputError(f"A sample of shape {shape} is not an image, a series or a row. Check data.kind.")
    layout = request.settings.layout
    if not layout and kind == "image":
        layout = image_layout(shape)
    elif not layout and (shape[0] != shape[1] or shape[0] == 1):
        layout = "channels_first" if shape[0] <= shape[1] else "channels_last"
    if not layout:
        raise InputError(
            f"The shape {shape} does not tell where the samples hold their channels. "
            "Set data.layout to channels_first (NCHW) or channels_last (NHWC)."
        )
    return shape, layout == "channels_last"


def _resized(batch: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    images = torch.from_numpy(batch)
    return torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=True).numpy()
