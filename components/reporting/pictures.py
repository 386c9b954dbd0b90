"""Images, masks and signed maps as small data URIs."""

from base64 import b64encode
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image

LONGEST_SIDE = 320
_SMALL = 96
"""Up to this side a picture is stored without loss, and shown with sharp pixels."""
_SHADES = 7
_FALL, _RISE = (47, 98, 176), (194, 68, 28)
_CLASS_COLOURS = (
    *("#ff3b5c", "#00c2ff", "#ffd400", "#19d37a", "#b45cff", "#ff8a1e"),
    *("#ff7ad9", "#00e0c6", "#9bd400", "#5c7cff", "#c98f5a", "#ffffff"),
)


class Picture(NamedTuple):
    uri: str
    width: int
    height: int
    """These two are the sample's, which boxes are measured in."""

    @property
    def sharp(self) -> bool:
        return max(self.width, self.height) <= _SMALL


def picture(x: np.ndarray, ends: tuple[float, float] | None, side: int = LONGEST_SIDE) -> Picture:
    """(channels, height, width). Three channels are RGB, and any other number is averaged to grey."""
    x = np.nan_to_num(x)
    low, high = ends or (float(x.min()), float(x.max()))
    unit = (x.transpose(1, 2, 0) if len(x) == 3 else x.mean(0)) - low
    image = Image.fromarray((255 * (unit / (high - low or 1)).clip(0, 1)).round().astype(np.uint8))
    return _encoded(image, side)


def signed_picture(values: np.ndarray) -> Picture:
    """Each pixel's largest channel, from blue through white to red. The largest of all has the full colour."""
    values = np.nan_to_num(values)
    largest = np.take_along_axis(values, np.abs(values).argmax(0)[None], 0)[0]
    shades = (largest / (np.abs(largest).max() or 1) * _SHADES).round() + _SHADES
    steps = np.linspace(-1, 1, 2 * _SHADES + 1)
    palette = np.stack(
        [np.interp(steps, (-1, 0, 1), (fall, 255, rise)) for fall, rise in zip(_FALL, _RISE, strict=True)], 1
    )
    image = Image.fromarray(shades.astype(np.uint8))
    image.putpalette(palette.astype(np.uint8).tobytes())
    return _encoded(image, LONGEST_SIDE)


def class_colour(index: int) -> str | None:
    """Class 0 is the background by custom, and stays clear."""
    return _CLASS_COLOURS[(index - 1) % len(_CLASS_COLOURS)] if index > 0 else None


def mask_picture(mask: np.ndarray) -> Picture:
    """To lay over its image."""
    image = Image.fromarray(np.where(mask > 0, (mask - 1) % len(_CLASS_COLOURS) + 1, 0).astype(np.uint8))
    image.putpalette(bytes(3) + b"".join(bytes.fromhex(colour[1:]) for colour in _CLASS_COLOURS))
    image.info["transparency"] = 0
    return _encoded(image, LONGEST_SIDE)


def _encoded(image: Image.Image, side: int) -> Picture:
    size, file = image.size, BytesIO()
    form = "png" if image.mode == "P" or max(size) <= _SMALL else "jpeg"
    image.thumbnail((side, side))
    image.save(file, form, quality=82)
    return Picture(f"data:image/{form};base64,{b64encode(file.getvalue()).decode()}", *size)
