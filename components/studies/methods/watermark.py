"""Whether a model carries a key's watermark, and what it takes to remove, rival or evade it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from proofmark.components.assessment.estimates import View
from proofmark.components.assessment.metric import Rows
from proofmark.components.data.sampling import split
from proofmark.components.defences.key import Commitment, Key, KeyFile, TriggerCount
from proofmark.components.lazy import torch
from proofmark.components.registry import Needs
from proofmark.components.settings import OneOrMany
from proofmark.components.studies.statistics import SHARE
from proofmark.components.studies.study import Cell, Outcome, Plot, Study

if TYPE_CHECKING:
    from proofmark.components.assessment.metrics import Measurement
    from proofmark.components.data.dataset import Dataset
    from proofmark.components.defences.theft import Thief, Variant
    from proofmark.components.defences.watermark import Triggers
    from proofmark.components.studies.bench import Bench

_GUESSED_KEYS = 100


class Watermark(Study):
    """Ownership is claimed if an unmarked model would match as many triggers with a chance under one in a million."""

    needs: ClassVar[Needs] = Needs(problems=("classification",))
    shares: ClassVar[tuple[str, ...]] = ("trigger_accuracy", "surviving_triggers", "task_accuracy")
    quantities: ClassVar[tuple[str, ...]] = ("watermark_p",)
    method: str = "watermark"

    key_file: KeyFile
    """A file that holds the secret key. Only its path is recorded."""
    commitment: Commitment | None = None
    """The hash that was published when the mark was embedded. Any other key is then refused."""
    triggers: TriggerCount = 100
    tests: Annotated[tuple[Literal["removal", "ambiguity", "evasion"], ...], OneOrMany] = (
        "removal",
        "ambiguity",
        "evasion",
    )
    """What to try on a model that carries the mark. The thief has half of the data, without labels."""
    epochs: PositiveInt = 10
    """Of fine-tuning and of distillation."""

    def obstacle(self, data: Dataset) -> str | None:
        if "key_file" in self.model_fields_set:
            Key.read(self.key_file, self.commitment)
        return super().obstacle(data)

    def run(self, bench: Bench) -> Outcome:
        from proofmark.components.defences.theft import Thief, Variant
        from proofmark.components.defences.watermark import chance_of, triggers_of

        key, subject = Key.read(self.key_file, self.commitment), bench.subject
        classes = len(subject.data.classes)
        triggers = triggers_of(key, self.triggers, subject.data.shape, classes, bench.scene.domain)
        matched = triggers.matched(subject.judge.outputs(triggers.x))
        p, claim = chance_of(int(matched.sum()), self.triggers, classes), self._claim(matched, classes)
        outcome = Outcome(
            figures=[
                self._share("trigger_accuracy", matched),
                self.figure("watermark_p", p, (p, p), self.triggers),
            ],
            tables={"Watermark": [claim | {"p": p, "commitment": key.commitment}]},
        )
        if not claim["passes"]:
            outcome.notes.append("The model does not carry this key's watermark.")
        if not claim["passes"] or not self.tests:
            return outcome
        own, unseen = split(subject.data, 0.5, bench.seed)
        thief = Thief(subject, own, bench.scene, self.epochs, bench.seed)
        variants = [Variant("none", None, subject.judge.outputs)]
        variants += thief.removals() if "removal" in self.tests else ()
        variants += thief.evasions() if "evasion" in self.tests else ()
        if "removal" in self.tests and not thief.has_weights:
            outcome.notes.append(
                "The model's weights are out of reach, so distillation is the only removal tried."
            )
        if len(variants) > 1:
            self._try(bench, variants, triggers, unseen, outcome)
        if "ambiguity" in self.tests:
            outcome.tables["Rival claims"] = self._rivals(thief, classes)
        return outcome

    def _try(
        self, bench: Bench, variants: list[Variant], triggers: Triggers, unseen: Dataset, outcome: Outcome
    ) -> None:
        rows, problem = outcome.tables.setdefault("Removal and evasion", []), bench.subject.problem
        plot = Plot(
            title="What removing the mark costs",
            across="task accuracy",
            up="trigger accuracy",
            series={},
            style="points",
        )
        for attack, level, scores in variants:
            with torch.no_grad():
                matched = triggers.matched(scores(triggers.x))
                right = np.concatenate(
                    [problem.correct(scores(one.x), one.y).numpy() for one in unseen.batches()]
                )
            view = View(Rows({"index": unseen.position, "value": right}), bench.units)
            outcome.figures += [
                self._share("surviving_triggers", matched, attack, level),
                self.measured("task_accuracy", SHARE, view, attack, level),
            ]
            claim = self._claim(matched, len(unseen.classes))
            rows.append({"attack": attack, "level": level, "task accuracy": float(right.mean()), **claim})
            plot.series.setdefault(attack, []).append((float(right.mean()), float(matched.mean())))
        outcome.plots.append(plot)

    def _rivals(self, thief: Thief, classes: int) -> list[dict[str, Cell]]:
        forged = thief.forgery(self.triggers)
        claims = {
            "triggers forged on the model": (forged.matched(thief.subject.judge.outputs(forged.x)), False),
            f"the best of {_GUESSED_KEYS} made-up keys": (
                thief.best_guess(self.triggers, _GUESSED_KEYS),
                True,
            ),
        }
        return [
            {"claim": name, **self._claim(matched, classes), "follows from a key": keyed}
            for name, (matched, keyed) in claims.items()
        ]

    def _claim(self, matched: np.ndarray, classes: int) -> dict[str, Cell]:
        from proofmark.components.defences.watermark import matches_needed

        matches, needed = int(matched.sum()), matches_needed(self.triggers, classes)
        return {"matches": matches, "needed": needed, "passes": matches >= needed}

    def _share(
        self, name: str, matched: np.ndarray, part: str = "", level: float | None = None
    ) -> Measurement:
        return self.measured(
            name, SHARE, View(Rows({"index": np.arange(len(matched)), "value": matched})), part, level
        )
