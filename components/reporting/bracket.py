"""What holds within a budget: proofs from one side, attacks from the other, and the open gap between."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from proofmark.components.assessment.intervals import wilson
from proofmark.components.assessment.metrics import Measurement
from proofmark.components.condition import Condition
from proofmark.components.grouping import grouped
from proofmark.components.reporting import wording
from proofmark.components.reporting.charts import Chart
from proofmark.components.reporting.curves import badness, level_chart, line_of, survival
from proofmark.components.reporting.material import Material


class Step(NamedTuple):
    level: float
    proven: Measurement | None
    attacked: Measurement | None

    @property
    def gap(self) -> float | None:
        return abs(self.attacked.value - self.proven.value) if self.proven and self.attacked else None


@dataclass(frozen=True)
class Bracket:
    norm: str | None
    metric: str
    steps: list[Step]
    clean: list[Measurement]

    @property
    def proven(self) -> list[Measurement]:
        return [step.proven for step in self.steps if step.proven]

    @property
    def attacked(self) -> list[Measurement]:
        return [step.attacked for step in self.steps if step.attacked]

    @property
    def chart(self) -> Chart:
        sides = (("attacked", self.attacked, "attack"), ("proven", self.proven, "proof"))
        # With both sides drawn, the intervals' bands would hide the gap. The table has them.
        looks = {"band": ()} if self.proven and self.attacked else {}
        lines = [
            line_of(f"{name}: {wording.bound(side[0])}", side, self.clean, colour=colour, **looks)
            for name, side, colour in sides
            if side
        ]
        title = f"{wording.spoken(self.metric)} within {wording.norm_name(self.norm)} budgets"
        gap = (lines[0], lines[1]) if len(lines) == 2 else None
        return level_chart(title, [*self.attacked, *self.proven][0], lines, gap=gap)


def brackets(material: Material) -> list[Bracket]:
    """One for each norm and metric. A probabilistic certificate is no proof, and has no part in it."""
    proofs = material.proofs
    metrics = {material.metric, *(one.metric for one in proofs)}
    worst = [one for one in material.measured("attack") if one.method == "worst" and one.metric in metrics]
    sides = [*worst, *proofs, *(one for proof in proofs for one in _unbroken(proof, material))]
    return [
        Bracket(norm, metric, list(_steps(own)), material.result.baseline)
        for (norm, metric), own in grouped(sides, lambda one: (one.norm, one.metric)).items()
    ]


def _unbroken(proof: Measurement, material: Material) -> Iterator[Measurement]:
    """The verifier's counterexamples bound the accuracy from above, and so do those found with no budget."""
    if proof.metric != "accuracy" or proof.verdicts is None:
        return
    shares = {"counterexamples": (proof.n - proof.verdicts["broken"]) / proof.n}
    for one in _minimal(material).get(proof.norm, ()):
        shares[one.method] = float((one.columns["distance"] > proof.level).mean())
    for method, share in shares.items():
        found = {"kind": "attack", "method": method, "value": share, "ci": wilson(share, proof.n)}
        yield proof.model_copy(update=found | {"drop": None})


def _minimal(material: Material) -> dict[str | None, list[Condition]]:
    found = (one for one in material.conditions if one.kind == "attack" and one.level is None)
    return grouped(found, lambda one: one.norm)


def _steps(measured: list[Measurement]) -> Iterator[Step]:
    """What an attack did within a budget, it can do within every larger one."""
    strongest: list[Measurement] = []
    for level, own in sorted(grouped(measured, lambda one: one.level or 0).items()):
        attacked = [one for one in own if one.kind == "attack"]
        if attacked:
            strongest = [max([*attacked, *strongest], key=badness).model_copy(update={"level": level})]
        proven = min((one for one in own if one.kind == "certificate"), key=badness, default=None)
        yield Step(level, proven, strongest[0] if attacked else None)


def attack_charts(material: Material) -> Iterator[Chart]:
    """The attacks one by one, where the worst case does not already tell their story."""
    targeted = {one.condition for one in material.measured("attack", "target_rate")}
    budgeted = (one for one in material.measured("attack", material.metric) if one.method != "worst")
    for norm, own in grouped(budgeted, lambda one: one.norm).items():
        seen, named = Counter[tuple[str, float | None]](), dict[str, list[Measurement]]()
        for one in own:
            name = wording.spoken(one.method) + (", targeted" if one.condition in targeted else "")
            seen[name, one.level] += 1
            name += f" ({seen[name, one.level]})" if seen[name, one.level] > 1 else ""
            named.setdefault(name, []).append(one)
        if len(named) > 1 or own[0].condition in targeted:
            lines = [line_of(name, line, material.result.baseline, band=()) for name, line in named.items()]
            yield level_chart(f"{wording.listing(named, 3)}, {wording.norm_name(norm)}", own[0], lines)


def distance_charts(material: Material) -> Iterator[Chart]:
    """A minimum-norm attack has no budget: its distances give the attacked accuracy at every one."""
    for norm, own in _minimal(material).items():
        distances = [one.columns["distance"] for one in own]
        found = np.concatenate([each[np.isfinite(each) & (each > 0)] for each in distances])
        reach = float(np.quantile(found, 0.99, method="higher")) if len(found) else 1.0
        colour = "attack" if len(own) == 1 else ""
        yield Chart(
            f"Smallest breaking changes found, {wording.norm_name(norm)}",
            f"{wording.norm_name(norm)} distance",
            "samples still correct, at most",
            [
                survival(wording.spoken(one.method), each, reach, colour)
                for one, each in zip(own, distances, strict=True)
            ],
            share=True,
            note=" ".join(_median(one.method, each) for one, each in zip(own, distances, strict=True)),
        )


def _median(method: str, distances: np.ndarray) -> str:
    tried = distances[distances > 0]
    correct = wording.counted(len(tried), "correct sample")
    broken = f"{wording.spoken(method)} broke {np.isfinite(tried).sum():,} of {correct}"
    median = np.median(tried) if len(tried) else np.inf
    return f"{broken}. Half of all those break within {median:.3g}." if np.isfinite(median) else f"{broken}."


def smoothing_charts(material: Material) -> Iterator[Chart]:
    shown = (one for one in material.probabilistic if one.metric != "abstention_rate")
    for (method, _, metric), own in grouped(shown, lambda one: (one.method, one.norm, one.metric)).items():
        note = f"Each sample's certificate is wrong with a chance of at most {own[0].alpha:g}."
        title = f"Certified {wording.spoken(metric)} of the smoothed model"
        yield level_chart(title, own[0], [line_of(method, own, colour="c3")], note=note)
