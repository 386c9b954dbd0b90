"""What the verifier found around the samples: verdicts, radii, output ranges and relevance."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from proofmark.components.grouping import grouped
from proofmark.components.reporting import wording
from proofmark.components.reporting.charts import Bar, Bars, Chart, Line
from proofmark.components.reporting.curves import survival
from proofmark.components.reporting.material import Material
from proofmark.components.reporting.pictures import Picture, picture, signed_picture

if TYPE_CHECKING:
    from proofmark.components.condition import Condition
    from proofmark.components.data.dataset import Dataset

_MOST_ROWS, _MOST_MAPS = 8, 4


class Tally(NamedTuple):
    what: str
    proven: int
    falsified: int
    undetermined: int


class Map(NamedTuple):
    position: int
    sample: Picture
    values: Picture


@dataclass
class Formal:
    tallies: list[Tally]
    radii: list[Chart] = field(default_factory=list)
    dominance: list[Bars] = field(default_factory=list)
    relevance_bars: list[Bars] = field(default_factory=list)
    relevance_charts: list[Chart] = field(default_factory=list)
    stability_maps: dict[str, list[Map]] = field(default_factory=dict)
    relevance_maps: dict[str, list[Map]] = field(default_factory=dict)


def tallies(material: Material) -> list[Tally]:
    # Without a tolerance only a classifier's answer is right or wrong, and other verdicts mean nothing.
    counted = {one.condition: one for one in material.proofs if one.metric in ("accuracy", "recall")}
    return [
        Tally(
            f"{wording.budget(one.norm, one.level)}, {one.method}",
            *map(found.__getitem__, ("proven", "broken", "open")),
        )
        for one in counted.values()
        if (found := one.verdicts)
    ]


def formal(material: Material) -> Formal:
    found = Formal(tallies(material))
    proofs = (one for one in material.conditions if one.kind == "certificate" and one.alpha is None)
    for own in grouped(proofs, lambda one: (one.method, one.norm)).values():
        assert material.subject is not None
        data = material.subject.data
        found.radii += [_radii(one) for one in own if "proven_radius" in one.columns][-1:]
        if ranged := [one for one in own if "output_lower" in one.arrays]:
            found.dominance += _dominance(ranged, data)
        if mapped := [one for one in own if "relevance" in one.arrays]:
            _add_relevance(found, mapped[-1], data)
        for one in [one for one in own if "stable" in one.arrays][-1:]:
            unproven = 1.0 - one.arrays["stable"][:_MOST_MAPS, None]
            found.stability_maps[f"Pixels without a proof, {_where(one)}"] = _maps(unproven, data)
    return found


def _where(condition: Condition) -> str:
    return f"{wording.budget(condition.norm, condition.level)}, {condition.method}"


def _radii(condition: Condition) -> Chart:
    proven, reach = condition.columns["proven_radius"], condition.level or 1.0
    lines = [survival("proven to hold this far", proven, reach, "proof", proven=True)]
    if "broken_radius" in condition.columns:
        broken = np.nan_to_num(condition.columns["broken_radius"], nan=np.inf, posinf=np.inf)
        lines.insert(0, survival("no counterexample this near", broken, reach, "attack"))
    norm = wording.norm_name(condition.norm)
    return Chart(
        f"Radii, {norm}, {condition.method}",
        f"{norm} radius",
        "share of the samples",
        lines,
        share=True,
        gap=(lines[0], lines[1]) if len(lines) == 2 else None,
        note=f"Half of the samples are proven up to {np.quantile(proven, 0.5, method='lower'):.3g} or further. "
        "A sample that is wrong when clean has radius 0.",
    )


def _dominance(conditions: list[Condition], data: Dataset) -> Iterator[Bars]:
    """A classifier's share of dominated samples and one sample's ranges; a regressor's first ranges."""
    arrays = conditions[0].arrays
    lower, upper = (arrays[end].reshape(len(arrays[end]), -1) for end in ("output_lower", "output_upper"))
    if "dominant" not in arrays or not data.classes:
        rows = [
            _range(f"sample {at}", *ends)
            for at, *ends in zip(arrays["index"], lower[:, 0], upper[:_MOST_ROWS, 0], strict=False)
        ]
        yield Bars(f"Proven range of the first output, {_where(conditions[0])}", rows, ranges=True)
        return
    counts = [
        (one, int((one.arrays["dominant"] >= 0).sum())) for one in conditions if "dominant" in one.arrays
    ]
    yield Bars(
        "Samples on which one class dominates",
        [
            Bar(_where(one), count / len(lower), f"{count:,} of {len(lower):,}", colour="proof")
            for one, count in counts
        ],
        share=True,
        note="Its lowest possible score is above every other class's highest. It need not be the right class.",
    )
    names, leader = dict(enumerate(data.classes)), arrays["dominant"][0]
    rows = [
        _range(names.get(n, f"output {n}"), lower[0, n], upper[0, n], "proof" if n == leader else "neutral")
        for n in np.argsort(-upper[0])[:5].tolist()
    ]
    yield Bars(f"Highest scores of sample {arrays['index'][0]}, {_where(conditions[0])}", rows, ranges=True)


def _range(label: str, low: float, high: float, colour: str = "proof") -> Bar:
    return Bar(
        label,
        float(low),
        f"{wording.outwards(low, False)} to {wording.outwards(high, True)}",
        (float(low), float(high)),
        colour=colour,
    )


def _maps(values: np.ndarray, data: Dataset) -> list[Map]:
    """The first samples, each beside its own values."""
    first = data.batch(slice(_MOST_MAPS))
    return [
        Map(int(position), picture(x, data.input_range), signed_picture(own))
        for position, x, own in zip(first.position, first.x.numpy(), values, strict=False)
    ]


def _add_relevance(found: Formal, condition: Condition, data: Dataset) -> None:
    relevance, title = condition.arrays["relevance"], f"Relevance, {_where(condition)}"
    if data.kind == "image":
        found.relevance_maps[title] = _maps(relevance, data)
        return
    sizes, names = np.abs(relevance).mean(0), input_names(data)
    note = "The mean size over the samples."
    if data.kind == "series":
        strongest = np.argsort(-sizes.sum(1))[:_MOST_ROWS]
        lines = [Line.through(names[n], sizes[n]) for n in strongest]
        found.relevance_charts.append(Chart(title, "step", "relevance", lines, ticks="whole", note=note))
    else:
        rows = [Bar(names[n], float(sizes[n]), f"{sizes[n]:.3g}") for n in np.argsort(-sizes)[:_MOST_ROWS]]
        found.relevance_bars.append(Bars(title, rows, note=note))


def input_names(data: Dataset) -> list[str]:
    """Of a table's features or a series' channels."""
    word = "channel" if data.kind == "series" else "column"
    return [feature.name for feature in data.features] or [f"{word} {n}" for n in range(data.shape[0])]
