"""Damage to a good file."""

import re

from hypothesis import strategies as st

ODD = [
    "",
    "nan",
    "inf",
    "-inf",
    "1e999",
    "1e-999",
    "1e308",
    "1/0",
    "-0",
    "-1",
    "0",
    "2.5",
    "1_0",
    "0x10",
    "٣",
]
ODD += ["9" * 30, "9" * 5000, "\0", "\ufeff", "\x85", "\u2028", "\xa0", "\r", "\n", "\t", '"', "|", "é"]
ENCODINGS = ["utf-8"] * 6 + ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1"]


@st.composite
def mutated(draw, text, words):
    """The text with a few of its pieces replaced, added, dropped or repeated."""
    pieces = re.findall(r"[\w.+/-]+|.", text, re.DOTALL)
    for _ in range(draw(st.integers(1, 3))):
        at, new = (
            draw(st.integers(0, len(pieces))),
            draw(st.sampled_from([*words, *ODD, *dict.fromkeys(pieces)])),
        )
        pieces[at : at + draw(st.integers(0, 1))] = [new]
    return "".join(pieces)
