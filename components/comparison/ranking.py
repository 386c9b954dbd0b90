"""Ranks runs by the figures that they have in common."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, ConfigDict

from proofmark.components.comparison.difference import Difference, Refusal
from proofmark.components.comparison.paired import Figure
from proofmark.components.comparison.runs import Comparison


class Standing(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    folder: str
    rank: int | None
    """Shared by runs that the tests cannot tell apart. None if no figure of robustness is comparable."""
    wins: int
    """How often it is significantly better than another run on a headline figure."""
    losses: int
    requirements: str


class PairRecord(BaseModel):
    first: str
    second: str
    differences: list[Difference]


class ComparisonRecord(BaseModel):
    """`compare.json`."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    format: Literal[1] = 1
    standings: list[Standing]
    pairs: list[PairRecord]
    properties: dict[str, list[str]]
    """Each VNN-LIB file that all runs verified, with their results in the order of the folders."""
    refusals: list[Refusal]


@dataclass(frozen=True)
class Ranking:
    comparison: Comparison

    @cached_property
    def names(self) -> list[str]:
        """The shortest kind of name that tells the runs apart."""
        runs = self.comparison.runs
        options = (
            [run.result.name for run in runs],
            [run.folder.resolve().name for run in runs],
            [str(run.folder) for run in runs],
            [f"{run.folder} ({number})" for number, run in enumerate(runs, 1)],
        )
        return next(names for names in options if len(set(names)) == len(runs))

    @cached_property
    def headline_figures(self) -> list[Figure]:
        """An attack counts through the worst case, so that three attacks are not three wins."""
        figures = self.comparison.figures
        return [
            one
            for one in figures
            if one.kind != "attack"
            or one.method == "worst"
            or one._replace(method="worst", occurrence=0) not in figures
        ]

    @property
    def ranks(self) -> bool:
        return any(one.kind != "clean" for one in self.headline_figures)

    def beaten(self, figure: Figure) -> list[tuple[int, int]]:
        """Each winner and loser."""
        return [
            pair if better == "first" else (pair[1], pair[0])
            for pair in self.comparison.pairs
            if (better := self.comparison.tests[pair, figure].better)
        ]

    def marks(self, figure: Figure) -> list[str]:
        """For each run: `worse` if another beats it, `better` if it only wins, and else nothing."""
        winners, losers = ({pair[side] for pair in self.beaten(figure)} for side in (0, 1))
        return [
            "worse" if at in losers else "better" if at in winners else "" for at in range(len(self.names))
        ]

    @cached_property
    def standings(self) -> list[Standing]:
        duels = [pair for figure in self.headline_figures for pair in self.beaten(figure)]
        wins, losses = (
            [sum(pair[side] == at for pair in duels) for at in range(len(self.names))] for side in (0, 1)
        )
        scores = [won - lost for won, lost in zip(wins, losses, strict=True)]
        found = [
            Standing(
                name=self.names[at],
                folder=str(run.folder),
                rank=1 + sum(score > scores[at] for score in scores) if self.ranks else None,
                wins=wins[at],
                losses=losses[at],
                requirements=run.result.verdict if run.result.requirements else "none",
            )
            for at, run in enumerate(self.comparison.runs)
        ]
        return sorted(found, key=lambda one: one.rank or 0)

    @cached_property
    def properties(self) -> dict[str, list[str]]:
        results = [
            {one.region.property_hash: one.result for one in run.result.properties}
            for run in self.comparison.runs
        ]
        shared = [
            one
            for one in self.comparison.runs[0].result.properties
            if all(one.region.property_hash in each for each in results)
        ]
        return {
            f"{one.property_id} ({str(one.region.property_hash)[:8]})": [
                each[one.region.property_hash] for each in results
            ]
            for one in shared
        }

    @property
    def refusals(self) -> list[Refusal]:
        runs = self.comparison.runs
        hashes = [{one.region.property_hash for one in run.result.properties} for run in runs]
        shared = set.intersection(*hashes)
        lone = [
            one.property_id
            for run in runs
            for one in run.result.properties
            if one.region.property_hash not in shared
        ]
        reason = "Not every run verified this property file."
        return [
            *self.comparison.refusals,
            *([Refusal(reason=reason, figures=list(dict.fromkeys(lone)))] if lone else []),
        ]

    @property
    def verdict(self) -> str:
        if not self.ranks:
            return (
                "The runs are not ranked: no attack, perturbation or certificate is comparable between them."
            )
        leaders, count = [one for one in self.standings if one.rank == 1], len(self.headline_figures)
        if not any(one.wins for one in self.standings):
            return f"No difference on the {count} headline figures is more than noise."
        if len(leaders) > 1:
            return f"No run leads alone on the {count} headline figures. Choose by those that matter to you."
        trade = " It also loses on some, so see which matter to you." if leaders[0].losses else ""
        return f"{leaders[0].name} ranks first on the {count} headline figures.{trade}"

    @property
    def record(self) -> ComparisonRecord:
        pairs = [
            PairRecord(
                first=self.names[pair[0]],
                second=self.names[pair[1]],
                differences=[self.comparison.tests[pair, figure] for figure in self.comparison.figures],
            )
            for pair in self.comparison.pairs
        ]
        return ComparisonRecord(
            standings=self.standings, pairs=pairs, properties=self.properties, refusals=self.refusals
        )
