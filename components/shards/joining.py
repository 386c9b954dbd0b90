"""The conditions of consecutive shards, joined into those of the whole data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import islice

import numpy as np

from proofmark.components.condition import MAX_EXAMPLES, Condition
from proofmark.components.data.columns import Columns

_COUNT = re.compile(r"(\d[\d,]*) of (\d[\d,]*) samples")


def join(shards: Iterable[list[Condition]]) -> list[Condition]:
    """Each shard lists the same conditions. Shards come in the data's order."""
    parts, room = [], ExampleRoom()
    for shard in shards:
        room.trim(shard)
        parts.append(shard)
    return parts[0] if len(parts) == 1 else [_joined(alike) for alike in zip(*parts, strict=True)]


class ExampleRoom:
    """Only a condition's first examples are kept, so later shards need not carry theirs."""

    def __init__(self) -> None:
        self._taken = Counter[int]()

    def trim(self, shard: list[Condition]) -> bool:
        """Returns whether any example was dropped."""
        dropped = False
        for number, condition in enumerate(_with_inner(shard)):
            if condition.kind == "certificate":  # Each of these is the evidence of a record.
                continue
            room = MAX_EXAMPLES - self._taken[number]
            dropped |= len(condition.examples) > room
            condition.examples = dict(islice(condition.examples.items(), room))
            self._taken[number] += len(condition.examples)
        return dropped


def inner(condition: Condition) -> dict[str, Condition]:
    """The conditions that it holds, by field."""
    values = ((field.name, getattr(condition, field.name)) for field in fields(condition))
    return {name: value for name, value in values if isinstance(value, Condition)}


def _with_inner(conditions: Iterable[Condition]) -> Iterator[Condition]:
    for condition in conditions:
        yield condition
        yield from _with_inner(inner(condition).values())


def _joined(parts: tuple[Condition, ...]) -> Condition:
    first = parts[0]
    whole = replace(
        first,
        seconds=sum(part.seconds for part in parts),
        notes=_notes(parts),
        examples={position: x for part in parts for position, x in part.examples.items()},
        arrays={name: np.concatenate([part.arrays[name] for part in parts]) for name in first.arrays},
        idle=all(part.idle for part in parts),
        columns=Columns(),
    )
    for part in parts:
        whole.columns.extend(part.columns)
    for name in inner(first):
        setattr(whole, name, _joined(tuple(getattr(part, name) for part in parts)))
    return whole


def _notes(parts: tuple[Condition, ...]) -> list[str]:
    """Notes that count "k of n samples" are added up."""
    counts: Counter[tuple[str, str | None]] = Counter()
    if not any(part.notes for part in parts):
        return []
    sizes = [len(np.unique(part.columns["index"])) for part in parts]
    for part, size in zip(parts, sizes, strict=True):
        for note in dict.fromkeys(part.notes):
            found = _COUNT.search(note)
            if found and _number(found[2]) == size:
                counts[note[: found.start()], note[found.end() :]] += _number(found[1])
            else:
                counts[note, None] += 1
    return [
        before if after is None else f"{before}{count} of {sum(sizes)} samples{after}"
        for (before, after), count in counts.items()
    ]


def _number(text: str) -> int:
    return int(text.replace(",", ""))
