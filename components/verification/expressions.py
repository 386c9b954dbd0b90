"""S-expressions, and the limit on the work that reading a file may take."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

MOST_NESTING = 64
MOST_STEPS = 10_000_000
# A short list of plain words is one token, which saves most of the matches.
_TOKEN = re.compile(r'\(([^();"|]{0,200})\)|;[^\n]*|"[^"]*"|\|[^|]*\||[^\s();"|]+|\S')


class Malformed(Exception):
    def __init__(self, place: int, reason: str) -> None:
        """`place` counts the characters before the fault."""
        self.place, self.reason = place, reason


class Exhausted(Malformed):
    """An `Effort` is spent."""


@dataclass
class Effort:
    """Bounds time and memory together. A step is a word read or a comparison copied: under a microsecond."""

    left: int = MOST_STEPS

    def spend(self, steps: int, place: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise Exhausted(
                place, f"the property is too large: it takes more than {MOST_STEPS:,} steps to read"
            )


class Form(list[Any]):
    """A bracketed list of words and forms, and the place where it opens."""

    __slots__ = ("place",)
    place: int


def next_form(text: str, start: int, effort: Effort) -> tuple[Form | None, int]:
    """The first form from `start` on, and where it ends. None if only comments are left."""
    unclosed: list[Form] = []
    for token in _TOKEN.finditer(text, start):
        word, words, place = token[0], token[1], token.start()
        if word[0] == "(":
            form = Form(words.split() if words else ())
            form.place = place
            effort.spend(2 + len(form), place)
            if len(unclosed) == MOST_NESTING:
                raise Malformed(place, f"brackets are nested more than {MOST_NESTING} deep")
            if unclosed:
                unclosed[-1].append(form)
            if words is None:
                unclosed.append(form)
            elif not unclosed:
                return form, token.end()
        elif word == ")" and unclosed:
            form = unclosed.pop()
            if not unclosed:
                return form, token.end()
        else:
            effort.spend(1, place)
            if word[0] == ";":
                continue
            if not unclosed:
                raise Malformed(place, f"{word[:40]!r} stands outside any command")
            unclosed[-1].append(word)
    if unclosed:
        raise Malformed(unclosed[0].place, "a bracket is never closed")
    return None, len(text)
