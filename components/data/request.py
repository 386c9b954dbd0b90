"""Everything that decides how data is read."""

from dataclasses import dataclass

import numpy as np

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.models.settings import Layout, ModelSettings
from proofmark.components.models.source import Signature
from proofmark.components.settings import DataKind, ProblemKind


@dataclass(frozen=True)
class Request:
    settings: DataSettings
    model: ModelSettings
    signature: Signature
    like: Dataset | None
    from_scratch: bool
    """There is no model yet, so the data decides its own shape and classes."""
    problem: ProblemKind | None = None

    def input_range(self, kind: DataKind) -> tuple[float, float] | None:
        declared = self.model.input_range or self.signature.input_range
        if declared is None and kind == "image" and self.signature.whole_numbers:
            raise InputError("The model takes whole numbers. Set model.input_range, probably to [0, 255].")
        return declared or ((0.0, 1.0) if kind == "image" else None)

    def pixels_to_range(self, pixels: np.ndarray) -> np.ndarray:
        """Scale 8-bit or 16-bit pixels to the input range."""
        low, high = self.input_range("image") or (0.0, 1.0)
        # Multiplying first keeps 8-bit values whole when the range is [0, 255].
        scaled: np.ndarray = pixels.astype(np.float32 if pixels.itemsize == 1 else np.float64)
        scaled *= high - low
        scaled /= np.iinfo(pixels.dtype).max
        scaled += low
        return scaled.astype(np.float32, copy=False)

    def image_shape(self) -> tuple[int | None, ...]:
        """The channels, height and width that the model or the training set asks for, where it does."""
        if self.like and self.like.kind == "image":
            return self.like.shape
        shape = self.signature.shape or ()
        if len(shape) == 2 and min(size or 0 for size in shape) > 1:
            return (1, *shape)
        layout = len(shape) == 3 and (self.model.layout or image_layout(shape) or self.signature.layout)
        if not layout:
            return (None, None, None)
        return shape if layout == "channels_first" else (shape[2], *shape[:2])


def image_layout(shape: tuple[int | None, ...]) -> Layout | None:
    """Which end of an image's shape holds its channels, if only one can."""
    for plausible in ((1, 3), (1, 2, 3, 4)):
        first, last = shape[0] in plausible, shape[2] in plausible
        if first != last:
            return "channels_first" if first else "channels_last"
    return "channels_first" if shape[0] == shape[2] == 1 else None
