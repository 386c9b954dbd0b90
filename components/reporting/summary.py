"""The first screen: are the requirements met, and what hurts the model most."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import isclose
from typing import NamedTuple

from proofmark.components.assessment.metrics import GAP, Measurement
from proofmark.components.reporting import wording
from proofmark.components.reporting.bracket import Bracket, Step
from proofmark.components.reporting.breakdown import against_clean, bar, beyond_noise, group_name
from proofmark.components.reporting.charts import Bars
from proofmark.components.reporting.curves import badness
from proofmark.components.reporting.material import Material
from proofmark.components.reporting.result import Result

_MOST_BARS = 4


class Tile(NamedTuple):
    label: str
    value: str
    detail: str
    bound: str = ""
    """'at most' or 'at least'."""
    colour: str = ""


def headline(result: Result) -> str:
    counts, total = Counter(one.verdict for one in result.requirements), len(result.requirements)
    unmet, unsettled = counts["does not meet"], counts["undetermined"]
    if not total:
        return "No requirements were judged, so nothing passes or fails."
    if result.passed:
        return {1: "The requirement is met.", 2: "Both requirements are met."}.get(
            total, f"All {total:,} requirements are met."
        )

    def some(count: int) -> str:
        return "The requirement is" if total == 1 else f"{count:,} of {total:,} requirements {_be(count)}"

    if not unmet:
        return f"{some(unsettled)} undetermined, which is not a pass."
    return f"{some(unmet)} not met" + (
        f", and {unsettled:,} {_be(unsettled)} undetermined." if unsettled else "."
    )


def _be(count: int) -> str:
    return "is" if count == 1 else "are"


def focus(material: Material, brackets: Sequence[Bracket]) -> Step | None:
    """The budget to lead with: one that a requirement names, or else the first norm's largest."""
    steps = [step for one in brackets for step in reversed(one.steps) if one.metric == brackets[0].metric]
    named = (
        step for level in material.plan.levels for step in steps if isclose(step.level, level, rel_tol=1e-3)
    )
    return next(named, next((step for step in steps if step.gap is not None), next(iter(steps), None)))


def tiles(material: Material, step: Step | None) -> Iterator[Tile]:
    if clean := material.clean:
        yield _tile(
            "Clean", clean, f"{wording.interval(clean)} at 95%, on {wording.counted(clean.n, 'sample')}"
        )
    for label, one, colour in (
        (("Attacked", step.attacked, "attack"), ("Proven", step.proven, "proof")) if step else ()
    ):
        if one:
            yield _tile(
                label,
                one,
                f"within {wording.budget(one.norm, one.level)}, on these samples",
                wording.bound(one),
                colour,
            )
    for one in material.ranking[:1]:
        yield _tile("Disturbed", one, f"under {wording.condition_of(one)}, the worst tested", colour="c0")
    for one in (
        [each for each in material.probabilistic if each.metric == material.metric][-1:] if not step else ()
    ):
        detail = f"within {wording.budget(one.norm, one.level)}: probabilistic, and no proof"
        yield _tile("Smoothed model's certified", one, detail, colour="c3")
    results = Counter[str](one.result for one in material.result.properties)
    for word, detail in _RESULTS.items() if results and not clean else ():
        yield Tile(f"Properties {word}", f"{results[word]:,}", detail, colour=word if results[word] else "")


_RESULTS = {
    "proven": "over their stated regions",
    "falsified": "by a replayed counterexample",
    "undetermined": "not a pass",
}


def _tile(label: str, one: Measurement, detail: str, bound: str = "", colour: str = "") -> Tile:
    return Tile(f"{label} {wording.spoken(one.metric)}", wording.value_of(one), detail, bound, colour)


def strongest_attacks(material: Material, brackets: Sequence[Bracket]) -> list[Measurement]:
    """At each norm's largest budget."""
    return [one.attacked[-1] for one in brackets if one.attacked and one.metric == material.metric]


def harms(material: Material, brackets: Sequence[Bracket]) -> Iterator[str]:
    """Deliberate attacks and natural disturbances are told apart, since they answer different questions."""
    if falsified := [one.property_id for one in material.result.properties if one.result == "falsified"]:
        yield f"There are inputs that violate {wording.listing(map(wording.short, falsified), 3)}."
    for one in strongest_attacks(material, brackets)[:1]:
        yield _attack(one, material.clean)
    for one in material.measured("attack", "median_distance")[: not brackets]:
        distance = f"{one.value:.3g} in {wording.norm_name(one.norm)}"
        yield f"The median change that {wording.spoken(one.method)} needs for a wrong answer is {distance}."
    for one in sorted(material.measured("attack", "target_rate"), key=badness)[-1:]:
        share = wording.figure(one.value, one.metric)
        yield f"Targeted {wording.condition_of(one)} reaches its class on {share} of the samples."
    for one in material.ranking[:1]:
        metric, value = wording.spoken(one.metric), wording.figure(one.value, one.metric)
        yield f"Of the disturbances tested, {wording.condition_of(one)} gives the worst {metric}: {value}."
        if not beyond_noise(one):
            yield f"On {wording.counted(one.n, 'sample')}, that cannot be told apart from the clean figure."
    for one in material.combinations[:1]:
        if beyond_noise(one) and all(badness(one) > badness(single) for single in material.ranking[:1]):
            value = wording.figure(one.value, one.metric)
            yield f"Together, {wording.spoken(one.group[0])} bring {wording.spoken(one.metric)} to {value}."
    if gap := widest_gap(material):
        lag = wording.amount(gap.value, gap.metric)
        yield f"The subgroup “{wording.short(group_name(gap))}” trails the best one by {lag} on clean data."
    elif weakest := _weakest_class(material):
        metric, value = wording.spoken(weakest.metric), wording.figure(weakest.value, weakest.metric)
        yield f"The weakest class is “{wording.short(group_name(weakest))}”, with a clean {metric} of {value}."


def _weakest_class(material: Material) -> Measurement | None:
    """If it is clearly behind the best one."""
    own = [one for one in material.result.per_class if one.kind == "clean" and not one.small]
    ranked = sorted((one for one in own if one.metric == own[0].metric), key=badness)
    return ranked[-1] if ranked and ranked[-1].ci[1] < ranked[0].ci[0] else None


def _attack(one: Measurement, clean: Measurement | None) -> str:
    metric, where = wording.spoken(one.metric), wording.budget(one.norm, one.level)
    if clean and clean.value == one.value:
        return f"Nothing tried within {where} changed {metric}, which by itself proves nothing."
    return (
        f"An attacker within {where} can bring {metric} to {wording.figure(one.value, one.metric)} or worse."
    )


def widest_gap(material: Material) -> Measurement | None:
    """Between subgroups on clean data, if it is more than noise."""
    gaps = (
        one
        for one in material.result.worst_groups
        if (one.kind, one.metric) == ("clean", material.metric + GAP)
    )
    return max((one for one in gaps if one.ci[0] > 0), key=lambda one: one.ci[0], default=None)


def harm_bars(material: Material, brackets: Sequence[Bracket]) -> Bars | None:
    attacked = strongest_attacks(material, brackets)[:2]
    if len(attacked) == 1 and not material.ranking:
        attacked = next(one.attacked for one in brackets if attacked[0] in one.attacked)[::-1]
    rows = [
        bar(wording.opening(wording.condition_of(one)), one, colour="attack")._replace(
            text=wording.bounded(one)
        )
        for one in attacked
    ]
    rows += [bar(wording.opening(wording.condition_of(one)), one) for one in material.ranking]
    if not (rows and material.clean):
        return None
    note = f"{wording.opening(wording.spoken(material.metric))} with 95% intervals. Dashed: on clean data."
    return against_clean("", rows[:_MOST_BARS], material.clean, _MOST_BARS, note)
