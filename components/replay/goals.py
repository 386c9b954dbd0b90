"""Replays a dossier, goal by goal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from proofmark.components.dossier.declared import compared
from proofmark.components.dossier.manifest import CENTRES, DOMAIN, MANIFEST, Goal
from proofmark.components.dossier.opened import Dossier
from proofmark.components.dossier.properties import distance_from_centre, stated_for
from proofmark.components.dossier.settings import DossierSettings
from proofmark.components.problems.problem import Problem
from proofmark.components.replay.certificates import BudgetReplay
from proofmark.components.replay.findings import Replay
from proofmark.components.replay.properties import Proving, replay_property
from proofmark.components.reporting.originals import Originals
from proofmark.components.reporting.stored import StoredRun
from proofmark.components.subject import Subject
from proofmark.components.verification.records import PropertyRecord
from proofmark.components.verification.vnnlib import read_vnnlib

OF_THE_MODEL = ("input:model", "spec:model")
OF_THE_SAMPLES = (
    "input:data",
    "input:mask",
    "spec:data",
    "spec:problem",
    "spec:tolerance",
    "spec:constraints",
)


@dataclass
class DossierReplay:
    replay: Replay
    run: StoredRun
    dossier: Dossier
    proving: Proving
    problem_of: Callable[[Originals], Problem | None]
    comparison: Counter[str] = field(default_factory=Counter)
    """With the level that `spec.yaml` declares now."""

    def __post_init__(self) -> None:
        self.settings = self.dossier.manifest.settings
        if "spec:dossier" in self.replay.changes:
            with self.replay.reading("the dossier's settings"):
                self.settings = DossierSettings.model_validate(self.run.spec.get("dossier", {}))

    def check(self) -> None:
        for goal in self.dossier.manifest.goals:
            count = sum(goal.results.values())
            name = goal.name if goal.kind == "property" else f"{goal.name}, every sample"
            shared = (MANIFEST, goal.records, goal.log, goal.model.exported_file, *OF_THE_MODEL)
            if goal.kind == "property":
                own = self._of_property(goal)
            else:
                own = [f"spec:certificates[{goal.entry}]", DOMAIN, f"{CENTRES}/data.json", *OF_THE_SAMPLES]
            if self.replay.stands(name, (*shared, *own), count):
                with self.replay.reading(name, count):
                    (self._property if goal.kind == "property" else self._certificate)(goal)
        if self.settings.declared != self.dossier.manifest.settings.declared:
            self.replay.stands("the comparison with the declared level", ["spec:dossier"])
            counts = ", ".join(f"{word}: {count:,}" for word, count in self.comparison.items())
            self.replay.notes.append(
                f"Compared again, with the level now declared. {counts or 'No result stands'}."
            )

    def _of_property(self, goal: Goal) -> list[str | None]:
        now, then = self.settings.must_hold, self.dossier.manifest.settings.must_hold
        source = f"input:{goal.question['vnnlib']}"
        return [
            f"spec:properties[{goal.entry}]",
            source,
            *goal.property_files,
            "spec:dossier" if now.get(goal.name) != then.get(goal.name) else None,
        ]

    def _property(self, goal: Goal) -> None:
        [record], listed = self.dossier.records(goal), self.run.result.properties[goal.entry :][:1]
        if listed != [record]:
            self.replay.fail(goal.name, "Its record in result.json is not the dossier's.")
            return
        specification = read_vnnlib(self.dossier.path(record.region.property_file))
        frozen = self.dossier.frozen(goal)
        stated = stated_for(record, self.settings, specification, frozen)
        replay_property(self.replay, record, specification, frozen, stated, goal.question, self.proving)
        self._compare(
            record,
            distance_from_centre(record),
            same_units=not self.dossier.manifest.preprocessing.get("normalize"),
        )

    def _certificate(self, goal: Goal) -> None:
        if next(self.dossier.records(goal)).verifier.method == "probabilistic":
            self.replay.skip("Probabilistic certificates, beyond their hashes: they have no proof to repeat.")
            return
        problem = self.problem_of(self.dossier.centres)
        if problem is None:
            self.replay.skip(
                f"Certificates for {self.dossier.centres.problem}: they need the original inputs."
            )
            return
        budget = BudgetReplay(
            self.replay,
            Subject(self.dossier.frozen(goal).model, self.dossier.centres.data, problem),
            self.dossier.surroundings(goal),
            {} if goal.counterexamples in self.replay.changes else self.dossier.counterexamples(goal),
        )
        for record, distance in budget.run(self.dossier.records(goal), goal.question, self.proving):
            self._compare(record, distance, scales=budget.around.scales)

    def _compare(self, record: PropertyRecord, distance: float | None, **units: Any) -> None:
        self.comparison[
            compared(record, self.settings.declared, distance, **units).declared_level_comparison
        ] += 1
