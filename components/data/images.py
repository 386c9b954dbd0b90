"""Samples from image files."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import inf, prod
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from proofmark.components.data import limits
from proofmark.components.data.array_files import cached
from proofmark.components.data.dataset import Dataset, Edit, Placement
from proofmark.components.data.request import Request
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed, refuse_past
from proofmark.components.models.source import Resizing

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_SURVEYED = 256
_TRAINING_SIZE = (64, 64)


def from_image_files(
    files: Sequence[Path], labels: np.ndarray | None, request: Request, whole: bool = False
) -> Dataset:
    """`whole` is for images with masks or boxes, of which no part may be cut off."""
    whole |= request.problem in ("segmentation", "detection", "counting")
    decoder, fact = _decoder(files, request, whole)
    shape = (decoder.channels, *decoder.size)
    refuse_past(prod(shape), limits.SAMPLE_VALUES, "values in each image", "Set a smaller data.size.")
    pixels = cached(lambda at: decoder.padded(decoder.decode(files[at]), 0), len(files), shape, np.uint16)
    low, high = request.input_range("image") or (0, 1)

    def read_edited(positions: np.ndarray, edit: Edit) -> np.ndarray:
        def one(position: int) -> np.ndarray:
            own_size = request.pixels_to_range(decoder.decode(files[position], resize=False))
            resized = decoder.resized(edit(np.ascontiguousarray(own_size), position), files[position])
            return decoder.padded(resized, low)

        # Sharp filters overshoot.
        return np.stack([*map(one, positions.tolist())]).clip(low, high)

    @cache
    def placement(position: int) -> Placement:
        own = _survey(files[position])[0]
        return Placement(own, decoder.placed(own))

    return Dataset(
        "image",
        shape,
        np.arange(len(files)),
        np.zeros(len(files), np.int64) if labels is None else labels,
        lambda positions: request.pixels_to_range(pixels(positions)),
        files=tuple(files),
        images=tuple(files),
        labels="none" if labels is None else "names",
        facts={"Stored as": fact},
        scaled=True,
        read_edited=read_edited,
        placement=placement,
    )


@dataclass(frozen=True)
class _Decoder:
    channels: int
    size: tuple[int, int]
    resizing: Resizing | None
    """None if nothing says how to resize, so that every image must have the size."""
    pads: bool = False
    enlarges: bool = True

    def placed(self, own: tuple[int, int]) -> tuple[int, int]:
        """The size of an image within its sample."""
        if not self.pads:
            return self.size
        scale = min(self.size[0] / own[0], self.size[1] / own[1], inf if self.enlarges else 1)
        return max(1, round(own[0] * scale)), max(1, round(own[1] * scale))

    def padded(self, planes: np.ndarray, fill: float) -> np.ndarray:
        below, right = (whole - part for whole, part in zip(self.size, planes.shape[1:], strict=True))
        return np.pad(planes, ((0, 0), (0, below), (0, right)), constant_values=fill) if self.pads else planes

    def decode(self, file: Path, resize: bool = True) -> np.ndarray:
        """Upright 16-bit pixels, channels first."""
        fit = self._fit if resize else lambda image, _: image
        with blamed(f"{file} is not a readable image", "Remove or replace it."), open_image(file) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode == "F" or (image.mode == "I" and np.asarray(image).astype(np.uint32).max() > 65535):
                raise InputError(f"{file} has 32-bit pixels, whose range is unknown. Use a float .npz file.")
            if image.mode.startswith("I"):
                deep = fit(Image.fromarray(np.asarray(image, np.float32)), file)
                return np.asarray(deep).round().clip(0, 65535)[None]
            image = fit(image.convert("RGBA").convert("L" if self.channels == 1 else "RGB"), file)
            return np.atleast_3d(np.asarray(image, np.uint16)).transpose(2, 0, 1) * 257

    def resized(self, planes: np.ndarray, file: Path) -> np.ndarray:
        """Float32 channels, resized as `decode` would."""
        return np.stack([np.asarray(self._fit(Image.fromarray(plane), file)) for plane in planes])

    def _fit(self, image: Image.Image, file: Path) -> Image.Image:
        height, width = self.size
        if self.resizing is None:
            if image.size != (width, height):
                raise InputError(f"{file} is not {height}×{width} as the other images are. Set data.size.")
            return image
        resample = Image.Resampling[self.resizing.filter.upper()]
        if not self.resizing.shorter:
            return image.resize(self.placed((image.height, image.width))[::-1], resample)
        sides = (1, 1) if self.resizing.squash else image.size
        wide, high = (self.resizing.shorter * side // min(sides) for side in sides)
        refuse_past(wide * high, limits.IMAGE_PIXELS, f"pixels in {file} once it is resized")
        left, top = round((wide - width) / 2), round((high - height) / 2)
        return image.resize((wide, high), resample).crop((left, top, left + width, top + height))


def open_image(file: Path) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(file, formats=_FORMATS)
    refuse_past(prod(image.size), limits.IMAGE_PIXELS, f"pixels in {file}", "Scale it down or cut it up.")
    return image


def _survey(file: Path) -> tuple[tuple[int, int], bool]:
    """An image's upright height and width, and whether it is grey."""
    with blamed(f"{file} is not a readable image", "Remove or replace it."), open_image(file) as image:
        sideways = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        size = image.size if sideways else (image.height, image.width)
        return size, Image.getmodebase(image.mode) == "L"


def _decoder(files: Sequence[Path], request: Request, whole: bool) -> tuple[_Decoder, str]:
    settings = request.settings
    # Boxes and masks keep their own pixels, unless something says what size to take.
    as_they_are = whole and not (settings.size or request.from_scratch or settings.fit == "stretch")
    as_they_are &= not all(replace(request, like=None).image_shape()[1:])
    surveyed = files if as_they_are else files[:: -(-len(files) // _SURVEYED)]
    sizes, greys = zip(*map(_survey, surveyed), strict=True)
    channels, height, width = request.image_shape()
    channels = settings.channels or channels or (1 if all(greys) else 3)
    if channels not in (1, 3):
        raise InputError(f"The model takes {channels} channels; image files give 1 or 3. Use an .npz file.")
    mixed = len(set(sizes)) > 1
    size = settings.size or ((height, width) if height and width else None)
    if size is None and as_they_are:
        size = max(each[0] for each in sizes), max(each[1] for each in sizes)
    if size is None and mixed and not request.from_scratch:
        raise InputError(
            "The images differ in size, and the model does not say what it takes. Set data.size."
        )
    size = size or (_TRAINING_SIZE if mixed else None)
    pads = as_they_are or settings.fit == "pad"
    resizing = Resizing() if settings.size else request.signature.resizing
    if whole or settings.fit:  # A crop would cut objects off.
        resizing = Resizing(filter=resizing.filter)
    decoder = _Decoder(channels, size or sizes[0], resizing if size else None, pads, not as_they_are)
    fact = f"{len(files):,} image files of " + ("mixed sizes" if mixed else "{}×{}".format(*sizes[0]))
    if resizing.shorter or set(sizes) != {decoder.size}:
        way = f"resized to {resizing.shorter} and cropped" if resizing.shorter else "stretched"
        way = "padded" if as_they_are else "scaled and padded" if pads else way
        fact += f", {way} to {decoder.size[0]}×{decoder.size[1]}" + f" ({resizing.filter})" * (
            not as_they_are
        )
    return decoder, f"{fact}, read as {'grey' if channels == 1 else 'RGB'} and scaled to the input range"
