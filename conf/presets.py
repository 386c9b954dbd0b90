"""Whole specs for a model and data alone, at three depths. Methods and budgets come from the default suite."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from proofmark.components.attacks.attack import Attack
from proofmark.components.selection import Selector
from proofmark.components.subject import Subject
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.verifier import Verifier
from proofmark.conf.spec import Spec
from proofmark.conf.suite import with_default_suite

Preset = Literal["quick", "standard", "thorough"]
T = TypeVar("T")


@dataclass(frozen=True)
class _Depth:
    samples: int
    attack: str
    severities: tuple[int, ...]
    verifier: str
    timeout: float
    trainer: str
    epochs: int


_DEPTHS: dict[Preset, _Depth] = {
    "quick": _Depth(50, "strong", (3,), "crown", 10, "pgd", 3),
    "standard": _Depth(200, "strong", (1, 3, 5), "auto", 1, "pgd", 10),
    "thorough": _Depth(1000, "autoattack", (1, 2, 3, 4, 5), "auto", 10, "trades", 30),
}


def suite_of(spec: Spec, subject: Subject) -> dict[str, Any]:
    bare = spec.model_copy(update={"requirements": (), "studies": ()})
    return with_default_suite(bare, subject).model_dump(mode="json", exclude_none=True)


def preset_sections(flow: str, preset: Preset, spec: Spec, subject: Subject) -> dict[str, Any]:
    """What the preset adds to a spec of a model and data."""
    depth, suite, selector = _DEPTHS[preset], suite_of(spec, subject), Selector(subject, spec.constraints)
    sections = {"constraints": suite["constraints"], "data": suite["data"] | {"sample": None}}
    if len(subject.data) > depth.samples:
        sections["data"]["sample"] = depth.samples
    budgets = [{key: one[key] for key in ("norm", "eps")} for one in suite["attacks"]]
    if flow != "verify":
        deeper = depth.attack != "strong" and selector.consider(Attack.named(depth.attack)).usable
        sections["attacks"] = (
            [{"method": depth.attack, **one} for one in budgets] if deeper else suite["attacks"]
        )
        sections["perturbations"] = [one | {"severities": depth.severities} for one in suite["perturbations"]]
    if flow == "verify" or (flow == "audit" and selector.consider(Verifier.named(depth.verifier)).usable):
        sections["certificates"] = [
            {"method": depth.verifier, "timeout": depth.timeout, **one} for one in budgets
        ]
    if flow == "improve":
        method = depth.trainer if selector.consider(Trainer.named(depth.trainer)).usable else "pgd"
        sections["train"] = {"method": method, "epochs": depth.epochs}
        if budgets:
            sections["train"] |= {"norm": budgets[0]["norm"], "eps": training_budget(budgets[0]["eps"])}
    return sections


def training_budget(budgets: Sequence[T]) -> T:
    """The middle of the curve, so that the evaluation sees both sides of it."""
    return budgets[len(budgets) // 2]
