"""The spec that the answers to a custom form make."""

from collections.abc import Sequence
from dataclasses import dataclass

from proofmark.components.errors import InputError
from proofmark.components.plugins import trusting
from proofmark.components.training.trainer import Trainer
from proofmark.conf import forms as form
from proofmark.conf.forms import NONE, Content
from proofmark.conf.presets import training_budget
from proofmark.tasks.presets import suitable_budgets

_METHODS = ("attacks", "perturbations", "metrics", "certificates", "properties", "train")


@dataclass(frozen=True, kw_only=True)
class Answers:
    model: str | None = None
    data: str | None = None
    training_data: str = ""
    target: str = ""
    attacks: Sequence[str] = ()
    perturbations: Sequence[str] = ()
    metrics: Sequence[str] = ()
    verifier: str = NONE
    properties: Sequence[str] = ()
    architecture: str = NONE
    trainers: Sequence[str] = ()
    exports: Sequence[str] | None = None
    norm: str = "linf"
    budgets: str = ""
    samples: int = 0
    settings: Sequence[form.Setting] = ()
    spec: str = ""
    rebaseline: bool = False
    out: str | None = None
    trust_code: bool = False

    def content(self) -> Content:
        with trusting(self.trust_code):
            content = form.inputs(self.spec, self.model, self.data, self.target)
            if not (content.keys() & {"model", "data"}):
                raise InputError("Give a model and data, or a spec to start from.")
            if self.samples:
                content["data"] = content.get("data", {}) | {"sample": self.samples, "limit": None}
            # Budgets depend on how the model and the data are read, so those settings come first.
            of_methods = [one for one in self.settings if one.key.strip().startswith(_METHODS)]
            form.apply(content, [one for one in self.settings if one not in of_methods])
            content |= self._methods(content)
            if content.get("train") and self.exports is not None:
                content = form.with_training_data(content, self.training_data) | {
                    "exports": list(self.exports)
                }
            form.apply(content, of_methods)
        return content

    def _methods(self, content: Content) -> Content:
        certifies = self.verifier != NONE and bool(content.get("data", {}).get("path"))
        if self.architecture != NONE and not self.trainers:
            raise InputError("trainers: choose at least one for the architecture.")
        if certifies and self.trainers and not any(Trainer.named(one).certifies for one in self.trainers):
            able = [name for name, one in Trainer.registered().items() if one.certifies]
            raise InputError(f"verifier: improve verifies only models of these trainers: {', '.join(able)}.")
        architecture = None if self.architecture == NONE else self.architecture
        budgets: Sequence[float | str] = form.budgets_in(self.budgets)
        chosen: Content = {}
        if not budgets and (self.attacks or self.trainers or certifies):
            budgets, chosen["constraints"] = suitable_budgets(
                content, self.norm, architecture, self.trust_code
            )
        threat = {"norm": self.norm, "eps": list(budgets)}
        verifier = {} if self.verifier == NONE else {"method": self.verifier}
        # A budget given alone would otherwise be dropped for the default suite's.
        alone = budgets and not (certifies or content.get("attacks"))
        attacks = self.attacks or (
            ["strong"] if alone or (self.trainers and not content.get("attacks")) else []
        )
        chosen |= {
            "attacks": [{"method": name, **threat} for name in attacks],
            "perturbations": [{"method": name} for name in self.perturbations],
            "metrics": [{"method": name} for name in self.metrics],
            "certificates": [verifier | threat] if certifies else [],
            "properties": [
                verifier | {"vnnlib": form.absolute(one, "properties")} for one in self.properties
            ],
            "train": [
                {"method": name, "norm": self.norm, "eps": training_budget(budgets)}
                | ({"architecture": {"method": architecture}} if architecture else {})
                for name in self.trainers
            ],
        }
        return {section: entries for section, entries in chosen.items() if entries}
