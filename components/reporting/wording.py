"""Figures as the report and the terminal show them."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from math import ceil, floor, isfinite
from typing import TYPE_CHECKING

from proofmark.components.assessment.metric import Metric
from proofmark.components.assessment.metrics import Measurement
from proofmark.components.settings import format_level
from proofmark.components.studies.study import Cell, is_share

if TYPE_CHECKING:
    from proofmark.components.comparison.difference import Difference
    from proofmark.components.condition import Condition

_BAD_WHEN_HIGH = ("_gap", "_fpr95", "error_rate", "abstention_rate")
_ACRONYMS = ("AUROC", "ECE", "F1", "IoU", "MAE", "mAP", "mCE", "mIoU", "MMD", "NLL", "OOD", "RMSE")
_PROPER_NAMES = (
    "APGD",
    "AutoAttack",
    "BIM",
    "Brier",
    "CROWN",
    "DeepFool",
    "FAB",
    "FGSM",
    "JPEG",
    "NewtonFool",
    "PGD",
)
_SPELLINGS = {word.lower(): word for word in (*_ACRONYMS, *_PROPER_NAMES)}
NORMS = {"linf": "L∞", "l2": "L2", "l1": "L1"}
_LONGEST_NAME = 120


def number(value: float, sign: str = "") -> str:
    """Four digits, or all of a whole part that is short enough to read."""
    return f"{value:{sign},.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:{sign}.4g}"


def outwards(value: float, upwards: bool) -> str:
    """A proven bound, rounded so that it stays true."""
    digits = Context(prec=4, rounding=ROUND_CEILING if upwards else ROUND_FLOOR)
    return number(float(digits.create_decimal(repr(float(value)))))


def unrounded(value: float) -> str:
    """With digits enough that 0.99996 does not read as the 1 that it falls short of."""
    return number(value) if abs(value) >= 1e4 or f"{value:.4g}" != f"{value:.2g}" else f"{value:.7g}"


def higher_is_better(metric: str) -> bool:
    return Metric.registered().get(metric, Metric).higher_is_better and not metric.endswith(_BAD_WHEN_HIGH)


def figure(value: float, metric: str, upwards: bool | None = None) -> str:
    if not (is_share(metric) and isfinite(value)):
        return number(value)
    # Rounded towards the bad side, so that one failure in ten thousand never reads as none.
    upwards = not higher_is_better(metric) if upwards is None else upwards
    tenths = ceil(value * 1000 - 1e-9) if upwards else floor(value * 1000 + 1e-9)
    return f"{tenths / 10:.1f}%"


def value_of(one: Measurement) -> str:
    if one.kind == "certificate" and not is_share(one.metric):
        return outwards(one.value, not higher_is_better(one.metric))
    return figure(one.value, one.metric)


def interval(one: Measurement) -> str:
    low, high = figure(one.ci[0], one.metric, False), figure(one.ci[1], one.metric, True)
    return f"{low} to {high}".replace("% to ", "–")


def row(one: Measurement) -> dict[str, str]:
    """A measurement as table cells, by heading."""
    level = None if one.level is None else format_level(one.level)
    claim = "certified" if one.alpha is None else "probabilistic"
    return {
        "Method": f"{one.method} ({claim})" if one.kind == "certificate" else one.method,
        "Level": " ".join(filter(None, (one.norm, level))),
        "Metric": one.metric,
        "Value": value_of(one),
        "95% interval": interval(one),
        "n": str(one.n),
    }


def amount(value: float, metric: str, sign: str = "") -> str:
    """A difference between two figures: in points, or in the metric's unit."""
    words = f"{100 * value:{sign}.1f} points" if is_share(metric) else number(value, sign)
    return words.replace("-", "−", 1) if sign and value < 0 else words


def drop(one: Measurement) -> str:
    """How much worse than on the clean data: in points or the metric's unit, then in percent."""
    if one.drop is None:
        return ""
    absolute = amount(one.drop.absolute, one.metric)
    return f"{absolute} ({one.drop.relative:.1%})" if isfinite(one.drop.relative) else absolute


def detailed_rows(measurements: list[Measurement], without: Iterable[str] = ()) -> list[dict[str, str]]:
    """With each one's subgroup, drop and repeats, and without the columns that none of them fills."""
    rows = [
        {"Of": _about(one)}
        | row(one)
        | {"Drop": drop(one), "Repeats": ", ".join(figure(each, one.metric) for each in one.repeats or ())}
        | {"Proven / broken / open": " / ".join(map(str, (one.verdicts or {}).values()))}
        for one in measurements
    ]
    filled = {heading for cells in rows for heading, text in cells.items() if text}
    filled -= set(without)
    return [{heading: text for heading, text in cells.items() if heading in filled} for cells in rows]


def _about(one: Measurement) -> str:
    parts = map(": ".join, zip(one.by, one.group, strict=True)) if one.by else one.group
    return ", ".join(parts) + (" (few samples)" if one.small else "")


def cell(value: Cell, heading: str = "") -> str:
    if isinstance(value, float) and is_share(heading):
        return figure(value, heading)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value) if isinstance(value, float) else "" if value is None else short(str(value))


def short(name: str) -> str:
    """A name from the user's files, cut to a length that a page can hold."""
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def spoken(name: str) -> str:
    """A method's or metric's name in a sentence: `recall_at_1` is 'recall at 1', and `miou` is 'mIoU'."""
    return " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))


def opening(text: str) -> str:
    """With a capital, unless it starts with a word such as mIoU."""
    return text if text[1:2].isupper() or len(text) == 1 else text[:1].upper() + text[1:]


def norm_name(norm: str | None) -> str:
    return NORMS.get(norm or "", norm or "")


def budget(norm: str | None, level: float | None) -> str:
    if level is not None and norm in ("edits", "patch"):
        return (
            counted(round(level), "edit")
            if norm == "edits"
            else f"a patch of {100 * level:.4g}% of the image"
        )
    return " ".join(filter(None, (norm_name(norm), None if level is None else format_level(level))))


def condition(kind: str, method: str, norm: str | None, level: float | None) -> str:
    """Such as 'attacks within L∞ 2/255' or 'gaussian noise 0.04'."""
    if kind == "clean":
        return "clean data"
    if kind not in ("attack", "certificate"):
        return f"{spoken(method)} {budget(norm, level)}".strip()
    name = "attacks" if method == "worst" else spoken(method) + " certificate" * (kind == "certificate")
    return f"{name} {'in' if level is None else 'within'} {budget(norm, level)}"


def condition_of(one: Measurement | Difference | Condition) -> str:
    return condition(one.kind, one.method, one.norm, one.level)


def bound(one: Measurement) -> str:
    """A proof bounds the true worst case from the bad side, and an attack from the good side."""
    return "at least" if (one.kind == "certificate") == higher_is_better(one.metric) else "at most"


def bounded(one: Measurement) -> str:
    """Its figure, after ≤ or ≥ if it is only a bound."""
    sign = "" if one.kind not in ("attack", "certificate") else "≥ " if bound(one) == "at least" else "≤ "
    return sign + value_of(one)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listing(names: Iterable[str], most: int = 12) -> str:
    """Such as 'a, b and c'."""
    words = list(dict.fromkeys(names))
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
