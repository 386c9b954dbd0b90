"""Sorting things into lists by a key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Keys and lists are in the order of the items."""
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)
