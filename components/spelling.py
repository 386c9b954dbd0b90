"""The slips that a typist makes, for the text perturbations and the search over typos."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_ROW_SHIFTS = (0.0, 0.25, 0.75)
_KEYS = {
    letter: (row, column + _ROW_SHIFTS[row])
    for row, letters in enumerate(_ROWS)
    for column, letter in enumerate(letters)
}
NEIGHBOURS = {
    letter: "".join(
        other
        for other, (row, across) in _KEYS.items()
        if other != letter and abs(row - place[0]) <= 1 and abs(across - place[1]) <= 1
    )
    for letter, place in _KEYS.items()
}
"""The letters whose keys touch each letter's, on a QWERTY keyboard."""


class Typo(NamedTuple):
    """`text` in place of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str

    def clashes(self, other: "Typo") -> bool:
        return self.start < other.end and other.start < self.end


def typed(sentence: str, typos: Iterable[Typo]) -> str:
    """With these typos, which must not clash."""
    for typo in sorted(typos, reverse=True):
        sentence = sentence[: typo.start] + typo.text + sentence[typo.end :]
    return sentence


def slips(sentence: str, places: Iterable[int]) -> dict[str, list[Typo]]:
    """The likely typos at these places, by kind. Each is one edit."""
    found: dict[str, list[Typo]] = {"delete": [], "swap": [], "insert": [], "replace": []}
    for place in places:
        own, following = sentence[place], sentence[place + 1 : place + 2]
        near = NEIGHBOURS.get(own.lower(), "")
        near = near.upper() if own.isupper() else near
        found["delete"].append(Typo(place, place + 1, ""))
        if following.isalpha() and following != own:
            found["swap"].append(Typo(place, place + 2, following + own))
        found["insert"] += [Typo(place + 1, place + 1, letter) for letter in own + near]
        found["replace"] += [Typo(place, place + 1, letter) for letter in near]
    return found


def every_edit(sentence: str, start: int, end: int, alphabet: str) -> Iterator[Typo]:
    """Each single edit from `start` up to `end` that writes only characters of `alphabet`."""
    for place in range(start, end):
        own, following = sentence[place], sentence[place + 1 : place + 2]
        yield Typo(place, place + 1, "")
        if following not in ("", own):
            yield Typo(place, place + 2, following + own)
        yield from (Typo(place, place + 1, letter) for letter in alphabet if letter != own)
    for place in range(start, end + 1):
        yield from (Typo(place, place, letter) for letter in alphabet)
