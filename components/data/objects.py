"""Data that Python passes: arrays, tensors and torch datasets."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from proofmark.components.data import limits
from proofmark.components.data.array_files import DiskArray, scratch_file
from proofmark.components.data.arrays import from_arrays
from proofmark.components.data.boxes import padded
from proofmark.components.data.dataset import Dataset
from proofmark.components.data.request import Request
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed, refuse_past


def from_python(given: Any, request: Request) -> Dataset:
    x: np.ndarray | DiskArray
    with blamed("The data cannot be read"):
        if isinstance(given, torch.utils.data.Dataset):
            x, y = _read_through(given, None if request.settings.split else request.settings.limit)
        elif isinstance(given, tuple | list) and len(given) == 2:
            x, y = _array(given[0]), None if given[1] is None else _labels(given[1])
        elif isinstance(given, np.ndarray | torch.Tensor):
            x, y = _array(given), None
        else:
            raise InputError(f"A {type(given).__name__} is not data. Pass a torch dataset or a pair (x, y).")
    if not x.shape or 0 in x.shape:
        raise InputError("The data holds no samples.")
    return from_arrays(x, {} if y is None else {"y": y}, request)


def _array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _labels(labels: Any) -> np.ndarray:
    """Boxes come as torchvision's detectors take them: for each image, a mapping of `boxes` and `labels`."""
    if not isinstance(labels, list | tuple) or not labels:
        return _array(labels)
    if not isinstance(labels[0], Mapping):
        return np.array([*map(_array, labels)])
    return padded([np.c_[_array(each["boxes"]).reshape(-1, 4), _array(each["labels"])] for each in labels])


def _items(dataset: Any) -> Iterator[tuple]:
    streamed = isinstance(dataset, torch.utils.data.IterableDataset)
    for item in dataset if streamed else map(dataset.__getitem__, range(len(dataset))):
        yield tuple(item) if isinstance(item, tuple | list) else (item,)


def _read_through(dataset: Any, limit: int | None) -> tuple[DiskArray, np.ndarray | None]:
    """Copy the samples to disk once. A random transform would otherwise give each method other samples."""
    items = islice(_items(dataset), limit)
    if (first := next(items, None)) is None:
        raise InputError("The data holds no samples.")
    form, file, labels = _array(first[0]), scratch_file(), []
    if len(first) > 2 or form.dtype.hasobject:
        raise InputError("Each item of the dataset must be a sample, or a pair of a sample and its label.")
    for count, (sample, *label) in enumerate(chain([first], items), 1):
        if (x := _array(sample)).shape != form.shape or x.dtype != form.dtype:
            raise InputError(
                f"Sample {count - 1} is {x.dtype} {x.shape}, but the first is {form.dtype} {form.shape}. "
                "Give the dataset a transform that makes them alike."
            )
        refuse_past(count, limits.SAMPLES, "samples in the dataset", "Set data.limit.")
        refuse_past(count * x.nbytes, limits.UNPACKED_BYTES, "bytes in the dataset", "Set data.limit.")
        file.write(x.tobytes())
        labels += [each if isinstance(each, Mapping) else _array(each).copy() for each in label]
    file.flush()
    return DiskArray(file, (count, *form.shape), form.dtype), _labels(labels) if labels else None
