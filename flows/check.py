"""The format check and method selection on their own. A plain function: it starts no server and records nothing."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from proofmark.components.assessment.metric import Metric
from proofmark.components.attacks.attack import Attack
from proofmark.components.errors import InputError
from proofmark.components.intake.findings import Findings
from proofmark.components.models.load import Source, open_model
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.plugins import trusting
from proofmark.components.registry import Method
from proofmark.components.selection import Choice, Selector
from proofmark.components.studies.study import Study
from proofmark.components.subject import Subject
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.verifier import Verifier
from proofmark.components.verification.vnnlib import read_vnnlib
from proofmark.conf.admission import Properties, admit, admit_training
from proofmark.conf.companions import no_model
from proofmark.conf.fitting import fitted, require_groups
from proofmark.conf.intake import data_of, start_of, subject_of
from proofmark.conf.spec import Spec
from proofmark.conf.training import Materials, training_settings
from proofmark.tasks.model_registry import fetch_registered

FAMILIES: tuple[type[Method], ...] = (Attack, Perturbation, Metric, Study, Verifier, Trainer)


@dataclass
class Check:
    findings: Findings
    choices: list[Choice] = field(default_factory=list)
    refusal: InputError | None = None
    """Why a flow would stop at once, although the model and the data fit each other."""


def check(spec: Spec, trust_code: bool = False) -> Check:
    with trusting(trust_code):
        return _check(spec, trust_code)


def _check(spec: Spec, trust_code: bool) -> Check:
    if spec.only_amplifies:
        data = data_of(spec, spec.data, no_model())
        return Check(Findings(facts=data.facts, warnings=list(data.warnings)))
    if spec.trains_from_scratch and not spec.has_model:
        return _check_untrained(spec)
    with TemporaryDirectory() as scratch:
        source = open_model(fetch_registered(spec.model, Path(scratch)), trust_code=trust_code)
        if (properties := Properties(spec.properties, source)) and not spec.data.path:
            facts = {"Format": source.format, "Properties": f"{len(properties)}, which fit the model"}
            return Check(Findings(facts=facts, warnings=[]))
        subject, findings = subject_of(spec, source, data_of(spec, spec.data, source))
        return _survey(spec, subject, findings, _materials(spec, source, subject) if spec.train else None)


def _check_untrained(spec: Spec) -> Check:
    for question in spec.properties:
        read_vnnlib(question.vnnlib)
    materials, architecture = _materials(spec), spec.train[0].architecture
    assert architecture is not None
    subject, findings = start_of(spec, architecture, materials.test)
    # Its accuracy and its warnings would be those of random weights.
    facts = {label: fact for label, fact in findings.facts.items() if not label.startswith("Clean")}
    return _survey(spec, subject, Findings(facts=facts, warnings=list(materials.test.warnings)), materials)


def _materials(spec: Spec, source: Source | None = None, subject: Subject | None = None) -> Materials:
    start = None if spec.trains_from_scratch else source
    training = data_of(spec, training_settings(spec), start)
    test = data_of(spec, spec.data, start, like=training)
    return Materials(start, training, subject.data if start and subject else test)


def _survey(spec: Spec, subject: Subject, findings: Findings, materials: Materials | None) -> Check:
    selector = Selector(subject, spec.constraints)
    choices = [selector.consider(method) for family in FAMILIES for method in family.registered().values()]
    if materials and materials.warning:
        findings.warnings.append(materials.warning)
    try:
        admit(spec, subject, [*spec.sweeps, *spec.study_methods, *spec.verifiers])
        require_groups(spec, subject.data)
        fitted(spec, subject)
        if materials:
            admit_training(spec, materials)
    except InputError as refusal:
        return Check(findings, choices, refusal)
    return Check(findings, choices)
