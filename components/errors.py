"""The failures that Proofmark tells apart."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """The user's input cannot be used. The message names the cause and the cure; the exit code is 2."""


class Unsupported(InputError):
    """The input is valid, but this method or conversion cannot take it."""


class Outage(Exception):
    """A server, a worker or the disk failed. The message says what to do; the exit code is 3."""


class SoundnessError(Exception):
    """One sample is both proven and broken: a bug in Proofmark, which must fail the run."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or else lists them."""
    names, word = sorted(choices), word.lower()
    spelt = {name.lower(): name for name in names}
    # A slip of one letter comes first, then `epsilon` for `eps` or `blur` for the blurs, then a looser likeness.
    related = [one for one in spelt if word in one.split("_") or (len(one) > 2 and word.startswith(one))]
    nearest = get_close_matches(word, spelt, 1, 0.8) or related[:6] or get_close_matches(word, spelt, 1)
    offered = " or ".join(f"'{spelt[one]}'" for one in nearest)
    return f"Did you mean {offered}?" if nearest else f"Choose from: {', '.join(names)}."
