"""The format check and method selection on their own. A plain function: it starts no server and records nothing."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from proofmark.components.assessment.metric import Metric
from proofmark.components.attacks.attack import Attack
from proofmark.components.intake.findings import Findings
from proofmark.components.models.load import Source, open_model
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import Method
from proofmark.components.selection import Choice, Selector
from proofmark.components.studies.study import Study
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.properties import preflight
from proofmark.components.verification.verifier import Verifier
from proofmark.components.verification.vnnlib import read_vnnlib
from proofmark.conf.companions import no_model
from proofmark.conf.intake import data_of, start_of, subject_of
from proofmark.conf.spec import Spec
from proofmark.tasks.model_registry import fetch_registered

FAMILIES: tuple[type[Method], ...] = (Attack, Perturbation, Metric, Study, Verifier, Trainer)


@dataclass
class Check:
    findings: Findings
    choices: list[Choice] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """Why methods that the spec lists cannot run."""


def check(spec: Spec, trust_code: bool = False) -> Check:
    if spec.only_amplifies:
        data = data_of(spec, spec.data, no_model())
        return Check(Findings(facts=data.facts, warnings=list(data.warnings)))
    with TemporaryDirectory() as scratch:
        # A spec that trains from scratch may name, as its model, the file that it has yet to make.
        untrained = bool(spec.train) and all(one.architecture for one in spec.train)
        untrained &= spec.model.path is None or (
            isinstance(spec.model.path, Path) and not spec.model.path.exists()
        )
        source = (
            None
            if untrained
            else open_model(fetch_registered(spec.model, Path(scratch)), trust_code=trust_code)
        )
        for question in spec.properties:
            read_vnnlib(question.vnnlib)
        if source is not None and spec.properties:
            preflight(source.onnx())
            if spec.data.path is None:
                facts = {
                    "format": source.format,
                    "properties": f"{len(spec.properties)} read; every operator is supported",
                }
                return Check(Findings(facts=facts, warnings=[]))
        return _check_with_data(spec, source)


def _check_with_data(spec: Spec, source: Source | None) -> Check:
    training_data = data_of(spec, spec.train[0].data, source) if spec.train else None
    data = data_of(spec, spec.data, source, like=training_data if source is None else None)
    if source is None:
        assert spec.train[0].architecture is not None
        subject, findings = start_of(spec, spec.train[0].architecture, data)
        findings = findings.model_copy(update={"warnings": []})  # They would be about an untrained network.
    else:
        subject, findings = subject_of(spec, source, data)
    spec.require_fit(subject)
    spec.require_groups(subject.data)
    selector = Selector(subject, spec.constraints)
    listed = [
        *spec.sweeps,
        *spec.study_methods,
        *(question.verifier for question in spec.certificates),
        *spec.train,
    ]
    refusals = [refusal for method in listed if (refusal := selector.refusal(method))]
    if not refusals:
        spec.fitted(subject)
    choices = [selector.consider(method) for family in FAMILIES for method in family.registered().values()]
    return Check(findings, choices, refusals)
