"""The twelve things that every assessment must document, from what was tested to what was not."""

from collections.abc import Iterator
from inspect import cleandoc
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from proofmark.components.assessment.metric import Metric
from proofmark.components.assessment.metrics import Measurement
from proofmark.components.assessment.outputs import output_groups
from proofmark.components.attacks.attack import Attack
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.reporting import wording
from proofmark.components.reporting.hashes import InputHash, sha256
from proofmark.components.reporting.material import Material
from proofmark.components.settings import format_level
from proofmark.components.studies.study import Study

_MODEL_FACTS = ("Model", "Layout", "Normalisation", "Output", "Operators", "Input range")
_STAGES = {
    "source": "before resizing and normalisation",
    "before": "before normalisation",
    "after": "after normalisation",
}
_ALSO_GRADIENTS = {
    "strong": "everything, with gradients if the model gives them",
    "art": "the scores, and gradients if the model gives them and this attack uses them",
}
_STUDIES = {
    "combinations": "Several disturbances at once. Their joint effect cannot be inferred from the single ones.",
    "invalid_input": "Missing and invalid inputs, and whether the model abstains on them.",
    "calibration": "Whether the model's confidence means what it says.",
    "shift": "A shift between this data and the data met in use.",
    "ood": "Inputs from outside the training distribution.",
}


def purpose(method: object) -> str:
    """What a method's own docstring says of it."""
    return " ".join(cleandoc(method.__doc__ or "").split("\n\n")[0].replace("`", "").split())


def study_purpose(method: str) -> str:
    return purpose(Study.registered()[method]) if method in Study.registered() else ""


def metric_rule(metric: str) -> str:
    return purpose(Metric.registered()[metric]) if metric in Metric.registered() else ""


def settings(of: BaseModel, *known: str, changed_only: bool = False) -> str:
    """All but the `known` ones, as a spec spells them."""
    values = of.model_dump(
        mode="json", exclude={"method", *known}, exclude_none=True, exclude_defaults=changed_only
    )
    return "; ".join(f"{name}: {_spelt(value)}" for name, value in values.items() if value not in ([], {}))


def _spelt(value: Any) -> str:
    if isinstance(value, dict):
        return wording.listing((f"{key} = {_spelt(each)}" for key, each in value.items()), 20)
    if isinstance(value, list):
        return ", ".join([*map(_spelt, value[:20]), *["…"] * (len(value) > 20)])
    return format_level(value) if isinstance(value, float) else wording.cell(value)


def _knowledge(attack: Attack) -> str:
    """What an attack needs at the least is not all that it uses."""
    if attack.needs.access != "scores":
        return "everything, with gradients"
    return _ALSO_GRADIENTS.get(attack.method.partition(":")[0], "the scores only")


class Record:
    """The template asks it for each item's content."""

    def __init__(self, material: Material) -> None:
        self._material, self._result, self._plan = material, material.result, material.plan

    @property
    def model_files(self) -> list[InputHash]:
        """The tested model first. After training that is the export."""
        made = self._result.model_file
        exported = (
            [InputHash(role="tested model", path=made, sha256=sha256(self._result.folder / made))]
            if made
            else []
        )
        role = {"role": "model before"} if made else {}
        given = [one.model_copy(update=role) for one in self._result.inputs if one.role == "model"]
        return [*exported, *given]

    @property
    def model_name(self) -> str:
        return next((PurePath(one.path).name for one in self.model_files), "")

    @property
    def other_files(self) -> list[InputHash]:
        return [one for one in self._result.inputs if one.role != "model"]

    def facts(self, of_model: bool) -> dict[str, str]:
        """The format check's own estimate of the clean figure is left out, since the run measured it in full."""
        found = self._result.findings.facts if self._result.findings else {}
        return {
            label: value
            for label, value in found.items()
            if label.startswith(_MODEL_FACTS) == of_model and not label.startswith("Clean ")
        }

    @property
    def _of_samples(self) -> list[Measurement]:
        """A regressor's horizons and channels are stored with the subgroups, but divide no samples."""
        subject = self._material.subject
        parts = {(one.by, one.values) for one in output_groups(subject.data)} if subject else set()
        return [one for one in self._result.subgroups if (one.by, one.group) not in parts]

    @property
    def subgroups(self) -> str:
        own = {
            (one.by, one.group): one.n for one in self._of_samples if one.kind == "clean" and len(one.by) == 1
        }
        return wording.listing(
            (wording.short(f"{by[0]} = {group[0]}") + f" ({n:,})" for (by, group), n in own.items()), 24
        )

    def perturbation(self, one: Perturbation) -> dict[str, str]:
        return {
            "rule": purpose(one),
            "levels": _spelt(list(one.levels)),
            "stage": "on the weights" if isinstance(one, WeightPerturbation) else _STAGES[one.stage],
            "settings": settings(one, "levels", "stage", "name", "repeats"),
        }

    def attacker(self, one: Attack) -> dict[str, str]:
        budgets = _spelt(list(one.eps)) or "the smallest change that it finds"
        goal = "any wrong answer" if self._material.problem == "classification" else "the largest error"
        return {
            "goal": goal if one.target is None else f"the class with index {one.target}",
            "knowledge": _knowledge(one),
            "capability": f"{wording.norm_name(one.norm)}: {budgets}",
            "settings": settings(one, "norm", "eps", "target"),
        }

    @property
    def repeats(self) -> str:
        return wording.listing(
            f"{one.label} {one.repeats} times"
            for one in self._plan.perturbations
            if one.random and one.repeats > 1
        )

    def untested(self) -> Iterator[str]:
        material, subject = self._material, self._material.subject
        targeted = {one.condition for one in material.measured("attack", "target_rate")}
        attacks = [one for one in material.measured("attack") if one.condition not in targeted]
        norms = {one.norm for one in (*attacks, *material.proofs)}
        if not norms:
            what = "Attacks without a target class" if targeted else "Attacks on the test samples"
            yield f"{what}. No worst case was searched for around the samples."
        elif "edits" not in norms and (
            others := [name for norm, name in wording.NORMS.items() if norm not in norms]
        ):
            yield f"Attacks in {wording.listing(others)}. A result in one norm says nothing of another."
        if not material.proofs:
            yield "Proofs around the test samples. Without them, the worst case may be worse than any figure here."
        ran = {one.method for one in self._plan.perturbations}
        suited = [
            name
            for name, method in Perturbation.registered().items()
            if subject and subject.data.kind in method.needs.data and name not in ran
        ]
        if not material.measured("perturbation"):
            yield "Natural disturbances of any kind."
        elif suited:
            yield f"Other disturbances, such as {wording.listing(map(wording.spoken, suited), 40)}."
        if not self._of_samples:
            yield "Subgroups. An overall figure can hide a group on which the model fails."
        studied = {one.method for one in self._result.studies}
        yield from (words for study, words in _STUDIES.items() if study not in studied)
        yield "Levels and budgets between or beyond those listed. Lines in the charts only join the measured dots."
        yield "Poisoned training data, leaks of private data, and attacks made in the physical world."
