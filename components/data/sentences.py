"""Sentences as samples. Each is a row of code points, padded with zeros, so it travels as any other does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.request import Request
from proofmark.components.errors import InputError
from proofmark.components.models.guards import refuse_past

MOST_CHARACTERS = 20_000
_ROOM = 400
"""A row is twice the longest sentence and this much more, so that a disturbed sentence fits too."""
_FOR_NUMBERS = ("input_range", "normalize", "input_shape", "layout")


def encode(sentences: Sequence[str], width: int) -> np.ndarray:
    """(sentences, width). Float32 holds every code point exactly."""
    refuse_past(max(map(len, sentences), default=0), width, "characters in a disturbed sentence")
    return np.array(sentences, f"U{width}").view(np.uint32).reshape(-1, width).astype(np.float32)


def decode(x: Any) -> list[str]:
    """The sentences of a batch, which is an array or a tensor on the CPU."""
    codes = np.asarray(x).astype(np.uint32, order="C")
    return codes.view(f"U{codes.shape[1]}")[:, 0].tolist()


def sentence_data(sentences: Sequence[str], request: Request) -> Dataset:
    """Without labels."""
    if named := [name for name in _FOR_NUMBERS if getattr(request.model, name) is not None]:
        raise InputError(f"model.{named[0]} is for numbers, and the data is text. Remove it.")
    lengths = np.array([len(sentence) for sentence in sentences])
    where = f"characters in sample {lengths.argmax()}"
    refuse_past(lengths.max(), MOST_CHARACTERS, where, "Shorten it, or leave it out.")
    if (spoilt := next((row for row, each in enumerate(sentences) if "\0" in each), None)) is not None:
        raise InputError(f"Sample {spoilt} holds a NUL character, so it is not text.")
    width = 2 * int(lengths.max()) + _ROOM
    return Dataset(
        "text",
        (width,),
        np.arange(len(sentences)),
        np.zeros(len(sentences), np.int64),
        lambda positions: encode([sentences[position] for position in positions], width),
        labels="none",
        facts={"Characters": f"{lengths.min():,} to {lengths.max():,}, median {np.median(lengths):,.0f}"},
    )


def holds_sentences(given: Any) -> bool:
    """Whether Python passed strings, or a pair of strings and their labels."""
    return _are_strings(given) or (_is_pair(given) and _are_strings(given[0]))


def from_sentences(given: Any, request: Request) -> Dataset:
    sentences, labels = (given, None) if _are_strings(given) else given
    sentences = list(sentences)
    if (
        other := next((row for row, each in enumerate(sentences) if not isinstance(each, str)), None)
    ) is not None:
        raise InputError(f"Sample {other} is {sentences[other]!r}, but the first is text. Fill or remove it.")
    data = sentence_data(sentences, request)
    if labels is None:
        return data
    if (y := np.asarray(labels)).shape[:1] != (len(data),):
        raise InputError(f"There are {len(data):,} sentences, but the labels have shape {y.shape}.")
    return replace(data, y=np.array(y.tolist()), labels="numbers")


def _is_pair(given: Any) -> bool:
    return isinstance(given, tuple | list) and len(given) == 2


def _are_strings(values: Any) -> bool:
    is_row = isinstance(values, tuple | list) or getattr(values, "ndim", None) == 1
    return is_row and isinstance(next(iter(values), None), str)
