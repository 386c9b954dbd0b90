"""The search over typos: one edit more at a time, with most queries spent on the words that matter most."""

import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from heapq import merge, nsmallest
from itertools import chain, cycle, islice, repeat
from random import Random
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from proofmark.components.attacks.ledger import Ledger
from proofmark.components.attacks.search import Search
from proofmark.components.data.dataset import BATCH_VALUES
from proofmark.components.data.sentences import decode, encode
from proofmark.components.spelling import Typo, every_edit, slips, typed
from proofmark.components.threat import Domain, Threat
from proofmark.components.threats import threat_for

BEAM = 8
"""How many sentences, each with other words edited, are carried on to the next edit."""
_ROUNDS = 4
_FEWEST_WORDS = 10
"""A shorter sentence gets the queries of one this long."""
_TOGETHER = 64
_SITE = re.compile(r"\w{1,16}|[^\w\s]{1,16}|\s+")

Queries = Generator[list[str], list[float], None]
"""Yields sentences, and is sent their margins."""


@dataclass(eq=False)
class _Site:
    """A word, a run of punctuation or a gap, with the best typo known there."""

    start: int
    end: int
    typos: Iterator[Typo]
    """Those to try next, without end."""
    gain: float = -torch.inf
    best: Typo | None = None
    left: int = 0
    """How many more tries of this edit can bring a new typo."""


class _Draft(NamedTuple):
    margin: float
    typos: tuple[Typo, ...] = ()
    sites: tuple[int, ...] = ()
    """Where each edited site starts, ascending."""
    parent: "_Draft | None" = None

    def adding(self, site: _Site, typo: Typo, margin: float) -> "_Draft":
        return _Draft(margin, (*self.typos, typo), tuple(sorted((*self.sites, site.start))), self)


_Move = tuple[_Draft, _Site, Typo]


class Hunt:
    """One sentence's search. It depends only on the sentence, the seed and the model's answers."""

    def __init__(self, sentence: str, margin: float, tries: int, seed: int) -> None:
        self.sentence, self.moved = sentence, False
        self._margin, self._random = margin, Random(f"{seed} {sentence!a}")
        spans = [found.span() for found in _SITE.finditer(sentence)] or [(0, 0)]
        self._sites = [_Site(*span, cycle(self._typos(*span))) for span in spans]
        self._queries = tries * max(_FEWEST_WORDS, len(sentence.split()), len(self._sites) // 2)
        self._alphabet = "".join(sorted({*ascii_lowercase, " ", *filter(str.isalpha, sentence.lower())}))
        self._seen, self._beam = {sentence}, [_Draft(margin)]
        self._found: dict[tuple[int, ...], _Draft] = {}

    def one_more_edit(self) -> Queries:
        """First every site once, or later the best pairs of what is known. Then more typos where it pays."""
        self._found, first = {}, self._beam[0]
        for site in self._sites:
            site.left = self._most_typos(site)
        opening = self._known_moves() if first.typos else self._next_at(self._sites, first)
        yield from self._ask(opening)
        parent = min(self._found.values(), key=_margin, default=first).parent or first
        for _ in range(_ROUNDS):
            yield from self._ask(self._fresh_moves(parent, (self._queries - len(opening)) // _ROUNDS))
        self._beam = nsmallest(BEAM, self._found.values(), key=_margin) or self._beam

    def _ask(self, moves: list[_Move]) -> Queries:
        distinct = {
            typed(self.sentence, (*parent.typos, typo)): (parent, site, typo) for parent, site, typo in moves
        }
        new = {sentence: move for sentence, move in distinct.items() if sentence not in self._seen}
        self._seen.update(new)
        margins = yield list(new)
        for (parent, site, typo), margin in zip(new.values(), margins, strict=True):
            self.moved |= margin != self._margin
            if parent.margin - margin > site.gain:
                site.gain, site.best = parent.margin - margin, typo
            draft = parent.adding(site, typo, margin)
            self._found[draft.sites] = min(self._found.get(draft.sites, draft), draft, key=_margin)

    def _known_moves(self) -> list[_Move]:
        """Each carried sentence with another site's best typo, the most promising first."""
        moves = [
            (parent, site, site.best)
            for parent in self._beam
            for site in self._sites
            if site.best and site.best not in parent.typos and not any(map(site.best.clashes, parent.typos))
        ]
        return nsmallest(self._queries // 3, moves, key=lambda move: move[0].margin - move[1].gain)

    def _fresh_moves(self, parent: _Draft, count: int) -> list[_Move]:
        """A site's share of the tries falls with its rank."""
        ranked = sorted(self._sites, key=lambda site: -site.gain)
        turns = (
            zip(range(rank, rank * site.left + 1, rank), repeat(rank)) for rank, site in enumerate(ranked, 1)
        )
        return self._next_at([ranked[rank - 1] for _, rank in islice(merge(*turns), max(count, 0))], parent)

    def _next_at(self, sites: list[_Site], parent: _Draft) -> list[_Move]:
        for site in sites:
            site.left -= 1
        moves = ((parent, site, next(site.typos)) for site in sites)
        return [move for move in moves if not any(map(move[2].clashes, parent.typos))]

    def _most_typos(self, site: _Site) -> int:
        return (2 * (site.end - site.start) + 1) * (len(self._alphabet) + 10)

    def _typos(self, start: int, end: int) -> Iterator[Typo]:
        """The likely slips, then every other edit. A gap's first is to close it."""
        likely = list(chain(*slips(self.sentence, range(start, end)).values()))
        if not self.sentence[start:end].isspace():
            self._random.shuffle(likely)
        yield from likely
        others = sorted(set(every_edit(self.sentence, start, end, self._alphabet)) - set(likely))
        yield from self._random.sample(others, len(others))


def _margin(draft: _Draft) -> float:
    return draft.margin


def search_typos(search: Search, most_edits: int, tries: int) -> None:
    """Sentences are searched side by side, so that the model gets their queries in large batches."""
    ledger, blind = search.ledger, 0
    margins = search.goal.margin(ledger.clean, ledger.goal_y).tolist()
    for rows in search.open_rows.cpu().split(_TOGETHER):
        hunts = {
            row: Hunt(sentence, margins[row], tries, search.generator.initial_seed())
            for row, sentence in zip(rows.tolist(), decode(ledger.batch.x[rows]), strict=True)
        }
        for edits in range(1, most_edits + 1):
            running = {row: hunt.one_more_edit() for row, hunt in hunts.items() if ledger.open[row]}
            _serve(ledger, threat_for("edits", edits, Domain()), running)
        blind += sum(bool(ledger.open[row]) and not hunt.moved for row, hunt in hunts.items())
    if blind and most_edits:
        search.notes.add("Around some samples no score ever moved, so the search was blind and says little.")


def _serve(ledger: Ledger, threat: Threat, running: dict[int, Queries]) -> None:
    """Answer the hunts' queries, round by round, until each has ended or its sample is broken."""
    asked = {row: next(queries) for row, queries in running.items()}
    size = max(1, BATCH_VALUES // ledger.batch.x.shape[1])
    while asked:
        rows = torch.tensor([row for row, sentences in asked.items() for _ in sentences], dtype=torch.long)
        sentences = list(chain(*asked.values()))
        parts = (slice(start, start + size) for start in range(0, len(rows), size))
        margins = iter(
            [each for part in parts for each in _margins(ledger, threat, rows[part], sentences[part])]
        )
        answers = {row: list(islice(margins, len(own))) for row, own in asked.items()}
        asked = {}
        for row in filter(ledger.open.__getitem__, answers):
            with suppress(StopIteration):
                asked[row] = running[row].send(answers[row])


def _margins(ledger: Ledger, threat: Threat, rows: Tensor, sentences: list[str]) -> list[float]:
    """Also puts each sample's most clearly breaking sentence before the judge."""
    x, y = torch.from_numpy(encode(sentences, ledger.batch.x.shape[1])), ledger.goal_y[rows]
    outputs = ledger.judge.outputs(x)
    margins = ledger.goal.margin(outputs, y).nan_to_num(0.0)
    order = margins.argsort(stable=True)
    order = order[~ledger.goal.correct(outputs, y)[order] & ledger.open[rows[order]]]
    if len(chosen := order[np.unique(rows[order].numpy(), return_index=True)[1]]):
        ledger.offer(threat, rows[chosen], x[chosen])
    return margins.tolist()
