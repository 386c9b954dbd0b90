"""Whether two runs measured a figure on the same footing, and if not, why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isclose
from typing import Any

import numpy as np

from proofmark.components.assessment.metric import Metric
from proofmark.components.attacks.attack import Attack
from proofmark.components.comparison.paired import Figure
from proofmark.components.constraints import Constraints
from proofmark.components.models.guards import listed
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.plugins import is_users
from proofmark.components.registry import Method
from proofmark.components.reporting.stored import StoredRun
from proofmark.components.verification.questions import Certificate

Entry = dict[str, Any]
_FAMILIES: dict[str, type[Method]] = {"attacks": Attack, "perturbations": Perturbation, "metrics": Metric}
_HARMLESS = {"eps", "levels", "severities", "precision", "repeats", "dominance", "relevance"}
"""Settings that choose the figures, or do not change what one of them means."""
_OF_THE_TASK = ("target", "window", "sheet", "text", "mask_values", "objects")
"""Settings of `data` that say what is asked of the model. The others say how it reads the samples."""
_NO_GRADIENTS = "only gradient-free search ran"


@dataclass(frozen=True)
class Footing:
    run: StoredRun

    def other_data(self, other: Footing) -> str | None:
        if not (self.run.result.baseline and other.run.result.baseline):
            return "Only one of them has data."
        if self._data is None or other._data is None:
            return "The data came from Python and has no hash, so it is not known to be the same."
        if self._data != other._data:
            return "The data differs: other files, other content in them, or another choice of images."
        if not np.array_equal(self._positions, other._positions):
            return (
                f"The samples differ ({len(self._positions):,} and {len(other._positions):,} from the same "
                "files). Use the same data.limit, data.sample, data.split and seed."
            )
        return None

    def obstacle(self, other: Footing, figure: Figure) -> str | None:
        """Apart from the choice of samples."""
        for (what, ours), (_, theirs) in zip(self._terms(figure), other._terms(figure), strict=True):
            if ours != theirs:
                return f"{what}: {_contrast(ours, theirs)}."
        if self.metric(figure.metric) is None:
            return f"The metric '{figure.metric}' is a plugin's. Pass --trust-code to load it."
        return None

    def metric(self, name: str) -> Metric | None:
        known = Metric.registered().get(name)
        return known.model_validate(self._metric_settings(name)) if known else None

    @property
    def hides_its_blocks(self) -> bool:
        """Whether samples depend on each other, and the table is too old to say which."""
        data = self.run.spec.get("data", {})
        return self.run.samples.data is None and any(map(data.get, ("time", "window", "keep_together")))

    def _terms(self, figure: Figure) -> Iterator[tuple[str, object]]:
        """What a figure's meaning depends on. The sequence depends on the figure alone."""
        spec, facts = self.run.spec, self._facts
        yield "The problems differ", facts["problem"]
        yield "The labels differ", facts["labels"]
        yield "The targets differ", {key: spec["data"].get(key) or None for key in _OF_THE_TASK}
        yield "The metric's settings differ", self._metric_settings(figure.metric)
        yield "The tolerance differs", spec.get("tolerance") if figure.metric == "accuracy" else None
        own = self._settings(figure)
        plugin = _is_plugin(Metric, figure.metric) or any(one.get("plugin") for one in own)
        yield (
            "The plugins' code differs",
            sorted(digest[:12] for digest in self.run.hashes("plugin") if plugin),
        )
        if figure.kind == "clean":
            return
        yield "The input ranges, and so the units of budgets and levels, differ", facts["input_range"]
        yield "The constraints differ", self._constraints
        if figure.method == "worst":
            yield "The worst case is over other attacks", sorted({one["method"] for one in own})
        yield f"The settings of the {figure.kind} differ", own[0] if len(own) == 1 else own
        stage = own[0].get("stage") if own else None
        sized = figure.norm != "linf" and stage != "source"
        yield "The inputs' sizes differ, so one level is another strength", facts["shape"] if sized else None
        normalisation = facts["normalisation"] if stage == "after" else None
        yield "It acts after the normalisation, which differs", normalisation
        if figure.kind == "attack":
            names = tuple(f"{one['method']}:" for one in own)
            blind = any(note.startswith(names) and _NO_GRADIENTS in note for note in self.run.result.warnings)
            yield "The attacker's access differs", "scores only" if blind else "as the attack needs"

    def _settings(self, figure: Figure) -> list[Entry]:
        """Of the method behind a figure, or of all that are behind a worst case."""
        if figure.kind == "clean":
            return []
        entries = self._sections[f"{figure.kind}s"]
        if figure.method == "worst":
            found = [
                one
                for one in entries
                if one.get("norm") == figure.norm and (_has(one, figure.level) or not one.get("eps"))
            ]
            found.sort(key=lambda one: one["method"])
        else:
            found = [
                one
                for one in entries
                if (one.get("name") or one["method"], one.get("norm")) == (figure.method, figure.norm)
                and _has(one, figure.level)
            ][figure.occurrence :][:1]
        return [{key: value for key, value in one.items() if key not in _HARMLESS} for one in found]

    def _metric_settings(self, name: str) -> Entry:
        entry = next((one for one in self._sections["metrics"] if one["method"] == name), {"method": name})
        return {key: value for key, value in _spelt_out("metrics", entry).items() if key != "plugin"}

    @cached_property
    def _sections(self) -> dict[str, list[Entry]]:
        spec = dict(self.run.spec)
        if "attacks" not in spec:  # Then `train` may have brought some, with their defaults.
            ran = dict.fromkeys(
                (one.method, one.norm) for one in self.run.result.measurements if one.kind == "attack"
            )
            spec["attacks"] = [
                {
                    "method": method,
                    "norm": norm,
                    "eps": [one.level for one in self.run.result.measurements if one.norm == norm],
                }
                for method, norm in ran
                if method != "worst"
            ]
        return {
            name: [_spelt_out(name, entry) for entry in spec.get(name, ())]
            for name in (*_FAMILIES, "certificates")
        }

    @cached_property
    def _constraints(self) -> Entry:
        content = Constraints.model_validate(self.run.spec.get("constraints", {})).model_dump(mode="json")
        return content | {"mask": [digest[:12] for digest in self.run.hashes("mask")]}

    @cached_property
    def _facts(self) -> dict[str, str]:
        """From the format check, whose findings every folder has."""
        found = self.run.result.findings.facts if self.run.result.findings else {}
        record = self.run.samples.data
        predicted = record.labels == "predicted" if record else found.get("Labels", "").startswith("none")
        return {
            "problem": found.get("Problem", ""),
            "labels": "its own predictions" if predicted else "the data's",
            "input_range": found.get("Input range", "").partition(";")[0],
            "shape": found.get("Data", ""),
            "normalisation": found.get("Normalisation", ""),
        }

    @cached_property
    def _data(self) -> list[str] | None:
        record = self.run.samples.data
        return self.run.hashes("data") or ([record.sha256] if record and record.sha256 else None)

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.unique(self.run.samples.columns(self.run.result.baseline[0].condition)["index"])


def _spelt_out(section: str, entry: Entry) -> Entry:
    """With today's defaults, so that a setting that an earlier version lacked is no difference."""
    if section in _FAMILIES and _is_plugin(_FAMILIES[section], entry["method"]):
        return entry | {"plugin": True}
    try:
        settings = _FAMILIES[section].named(entry["method"]) if section in _FAMILIES else Certificate
        return settings.model_validate(entry).model_dump(mode="json")
    except ValueError:
        return entry


def _is_plugin(family: type[Method], name: str) -> bool:
    known = family.registered().get(name.partition(":")[0])
    return known is None or is_users(known)


def _has(entry: Entry, level: float | None) -> bool:
    levels = entry.get("eps") or entry.get("levels")
    if not levels:
        return True
    return level is not None and (not level or any(isclose(level, each, rel_tol=1e-6) for each in levels))


def _contrast(ours: Any, theirs: Any) -> str:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        return "; ".join(f"{key} is {_contrast(ours.get(key), theirs.get(key))}" for key in keys)
    if isinstance(ours, list) and isinstance(theirs, list):
        if len(ours) == len(theirs) and all(isinstance(one, dict) for one in ours):
            return "; ".join(_contrast(a, b) for a, b in zip(ours, theirs, strict=True) if a != b)
        ours, theirs = listed(ours), listed(theirs)
    return " against ".join("none" if one in (None, "") else str(one) for one in (ours, theirs))
