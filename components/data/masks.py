"""Masks, from files or arrays, as a class for every pixel."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from proofmark.components.data.array_files import Rows, cached
from proofmark.components.data.dataset import Dataset, Truth
from proofmark.components.data.images import open_image
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed, listed

VOID = 255
"""By the custom of Pascal VOC and Cityscapes, a pixel without a label."""
_SURVEYED = 64
_GREY = 0x010101
_COLOUR = 1 << 24
"""Added to a colour's code, so that it is no class index."""
_SOFT_VALUES = 16
_DEEP_WHITE = 2**16 - 1
_BINARY = ("background", "object")


@dataclass(frozen=True)
class _Coding:
    decode: Callable[[np.ndarray], np.ndarray]
    """From stored values to classes. A value that it does not know becomes −2."""
    words: str
    classes: tuple[str, ...] = ()


def with_mask_files(
    data: Dataset, files: Sequence[Path], folders: np.ndarray, settings: DataSettings
) -> Dataset:
    """`folders` holds each image's folder."""
    data = _with_masks(data, lambda at: _open(files[at]), lambda at: str(files[at]), folders, settings)
    return replace(data, files=(*data.files, *files))


def with_mask_arrays(data: Dataset, masks: Rows, settings: DataSettings) -> Dataset:
    assert data.placement is not None
    own = data.placement(0).own

    def stored(position: int) -> np.ndarray:
        mask = masks[np.array([position])][0]
        if mask.ndim == 3:
            mask = _from_planes(mask if mask.shape[1:] == own else np.moveaxis(mask, -1, 0), position)
        if mask.dtype.kind not in "biuf" or not np.isfinite(mask).all():
            raise InputError(f"The mask of sample {position} holds something other than finite numbers.")
        if mask.dtype.kind == "f" and (mask != mask.round()).any():
            if mask.min() < 0 or mask.max() > 1:
                raise InputError(f"The mask of sample {position} holds fractions. Give each pixel a class.")
            if (np.abs(mask - 0.5) < 0.45).mean() > 0.5 and settings.mask_values != "binary":
                raise InputError(
                    f"The target of sample {position} is mostly greys, as an image is and a mask is not. Models "
                    "from images to images are not read. If it is a soft mask, set data.mask_values: binary."
                )
            return (mask >= 0.5).astype(np.int64)
        return mask.astype(np.int64)

    return _with_masks(data, stored, "The mask of sample {}".format, np.full(len(data), ""), settings)


def _from_planes(planes: np.ndarray, position: int) -> np.ndarray:
    if len(planes) == 1:
        return planes[0]
    if not np.isin(planes, (0, 1)).all() or planes.sum(0).max() > 1:
        raise InputError(f"The mask of sample {position} has several planes, but they are not one-hot.")
    return np.where(planes.any(0), planes.argmax(0), -1)


def _open(file: Path) -> np.ndarray:
    with blamed(f"{file} is not a readable mask"), open_image(file) as stored:
        image = ImageOps.exif_transpose(stored)
        # A palette's indices are the classes, unless an editor only used it to pack greys.
        indexed = image.mode == "P" and np.ptp(np.asarray(image.convert("RGB")), axis=2).any()
        if indexed or image.mode in ("1", "L") or image.mode.startswith("I"):
            return np.asarray(image).astype(np.int64)
        if image.mode == "F":
            raise InputError(f"{file} holds fractions. Save the mask as PNG, with a class for each pixel.")
        colours = np.asarray(image.convert("RGBA")).astype(np.int64)
    if not colours[..., :3].any() and np.ptp(colours[..., 3]):  # Drawn in black on nothing.
        return colours[..., 3]
    return _code((colours[..., :3] @ np.array([1 << 16, 1 << 8, 1])) * (colours[..., 3] >= 128))


def _code(colour: np.ndarray) -> np.ndarray:
    return np.where(colour == (colour & 255) * _GREY, colour & 255, colour + _COLOUR)


def _with_masks(
    data: Dataset,
    stored: Callable[[int], np.ndarray],
    name: Callable[[int], str],
    folders: np.ndarray,
    settings: DataSettings,
) -> Dataset:
    # Empty masks say nothing of the coding, and defects may be rare.
    marked = filter(np.any, map(stored, np.random.default_rng(0).permutation(len(data)).tolist()))
    coding = _coding(settings, chain([np.zeros(1, int)], islice(marked, _SURVEYED)))
    by_folder = settings.mask_values == "folders"
    classes = _folder_classes(folders, lambda at: coding.decode(stored(at)).any()) if by_folder else ()

    def one(position: int) -> np.ndarray:
        assert data.placement is not None
        values, (own, placed) = stored(position), data.placement(position)
        if values.shape != own:
            sizes = ("×".join(map(str, each)) for each in (values.shape, own))
            raise InputError("{} is {}, but its image is {}.".format(name(position), *sizes))
        if ((mask := coding.decode(values)) == -2).any():
            raise InputError(
                f"{name(position)} holds the value {_spelt(values[mask == -2][0])}, but the masks are read as "
                f"{coding.words}. List each class's value in data.mask_values."
            )
        if by_folder and mask.any():
            mask = mask * classes.index(folders[position])
        sample = np.full(data.shape[1:], -1, np.int16)
        resized = Image.fromarray(mask.astype(np.int32)).resize(placed[::-1], Image.Resampling.NEAREST)
        sample[: placed[0], : placed[1]] = np.asarray(resized)
        return sample

    read, named = cached(one, len(data), data.shape[1:], np.int16), classes or coding.classes
    truth = Truth("masks", lambda positions: read(positions).astype(np.int64), named=by_folder)
    words = coding.words + ", of the folder's class" * by_folder
    return replace(data, truth=truth, classes=named, labels="numbers").noting({"Masks": words})


def _folder_classes(folders: np.ndarray, marked: Callable[[int], object]) -> tuple[str, ...]:
    if not folders.all():
        raise InputError("data.mask_values: folders needs every image to be in the folder of its class.")
    used = (name for name in np.unique(folders) if any(map(marked, np.flatnonzero(folders == name).tolist())))
    return ("background", *map(str, used))


def _coding(settings: DataSettings, surveyed: Iterable[np.ndarray]) -> _Coding:
    way = settings.mask_values
    if isinstance(way, tuple):
        return _listed([*map(_parsed, way)])
    if way == "indices":
        return _INDICES
    values, counts = _histogram(surveyed)
    if values[-1] == _DEEP_WHITE and (len(values) == 2 or values[-2] > VOID):
        return _Coding(lambda mask: (mask > _DEEP_WHITE // 2).astype(int), "binary, in 16 bits", _BINARY)
    between = (values > 31) & (values < 224)
    # Soft edges, or JPEG, leave many greys on few pixels.
    soft = (
        len(values) > _SOFT_VALUES
        and values[-1] == 255
        and counts[between].sum() < counts[values > 31].sum() / 2
    )
    if soft or (values[-1] == 255 and set(values) <= {0, 255}) or (way and 1 < values[-1] <= 255):
        return _Coding(_from_greys, "binary: the object from 128 up", _BINARY)
    if way:
        return _Coding(lambda mask: (mask > 0).astype(int), "binary: the object above 0", _BINARY)
    if len(values) <= _SOFT_VALUES and ((values >= 64) & (values < VOID)).any() and values[-1] <= VOID:
        raise InputError(
            f"The masks hold the values {listed(values)}. If those are greys, list each class's in "
            "data.mask_values. Otherwise set it to indices or binary."
        )
    if values[-1] < _COLOUR:
        return _INDICES
    if len(values) == 2 and values[0] == 0:
        return replace(_listed(values.tolist()), classes=_BINARY)
    raise InputError(
        f"The masks are in colour: {listed(map(_spelt, values), 8)}. "
        "List each class's colour in data.mask_values, in quotes and in the order of the model's outputs."
    )


def _histogram(masks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    values, counts = map(
        np.concatenate, zip(*(np.unique(mask, return_counts=True) for mask in masks), strict=True)
    )
    distinct, index = np.unique(values, return_inverse=True)
    return distinct, np.bincount(index, counts)


def _from_greys(mask: np.ndarray) -> np.ndarray:
    return np.where(mask > 255, -2, mask >= 128)


def _from_indices(mask: np.ndarray) -> np.ndarray:
    return np.where(
        (mask < 0) | (mask == VOID) | (mask == _DEEP_WHITE), -1, np.where(mask >= 2**15, -2, mask)
    )


_INDICES = _Coding(_from_indices, f"class indices, and {VOID} for no label")


def _listed(values: list[int]) -> _Coding:
    def decode(mask: np.ndarray) -> np.ndarray:
        classes = np.where(mask == VOID, -1, -2)
        for index, value in enumerate(values):
            classes[mask == value] = index
        return classes

    return _Coding(decode, f"the values {listed(map(_spelt, values))}", tuple(map(str, range(len(values)))))


def _parsed(value: str) -> int:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", value):
        return int(_code(np.array(int(value[1:], 16))))
    if not re.fullmatch(r"\d{1,5}", value):
        raise InputError(
            f"data.mask_values has '{value}'. Give indices, binary, folders, or a list of greys or '#rrggbb'."
        )
    return int(value)


def _spelt(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)


def highest_class(data: Dataset) -> tuple[int, int]:
    """The highest class in any mask, and the position of a sample that has it."""
    assert data.truth is not None
    highest = [data.truth.read(position).max() for position in data.position[:, None]]
    return int(max(highest)), int(data.position[np.argmax(highest)])
