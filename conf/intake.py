"""Opening what a spec names. The flows and `proofmark check` both go through here."""

from collections.abc import Iterator

import torch

from proofmark.components.attacks.attack import Attack
from proofmark.components.data.dataset import Dataset
from proofmark.components.data.load import load_data
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError, Unsupported
from proofmark.components.intake.findings import Findings
from proofmark.components.intake.format_check import check_formats
from proofmark.components.models.load import Source, open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.problems.inference import problem_of
from proofmark.components.settings import format_level
from proofmark.components.subject import Subject
from proofmark.components.training.architecture import Architecture
from proofmark.components.training.network import fresh_network
from proofmark.components.verification.questions import Certificate
from proofmark.conf.spec import Spec


def device_of(spec: Spec) -> str:
    if spec.device != "cpu" and torch.cuda.is_available():
        return "cuda"
    if spec.device == "cuda":
        raise InputError("The spec asks for device: cuda, but torch finds no GPU. Use 'auto' or 'cpu'.")
    return "cpu"


def data_of(
    spec: Spec,
    settings: DataSettings,
    source: Source | None,
    given: object = None,
    like: Dataset | None = None,
) -> Dataset:
    return load_data(
        settings,
        source=source,
        model=spec.model,
        problem=spec.problem,
        seed=spec.seed,
        given=given,
        like=like,
    )


def subject_of(spec: Spec, source: Source, data: Dataset) -> tuple[Subject, Findings]:
    subject, findings = check_formats(
        source, spec.model, data, problem=spec.problem, tolerance=spec.tolerance, device=device_of(spec)
    )
    findings.warnings.extend(_budgets_in_other_units(spec, subject.data))
    return subject, findings


def _budgets_in_other_units(spec: Spec, data: Dataset) -> Iterator[str]:
    """8 where 8/255 was meant, or the reverse, which would make any model look robust."""
    questions: list[Attack | Certificate] = [*spec.all_attacks, *spec.certificates]
    largest = max((eps for one in questions if one.norm == "linf" for eps in one.eps), default=0)
    if data.kind != "image" or not data.input_range or not largest or spec.constraints.budget:
        return
    low, high = data.input_range
    units = f"Budgets are in the units of the input range [{low:g}, {high:g}]"
    if largest > high - low:
        yield f"{units}, so {format_level(largest)} allows any image at all."
    elif high - low >= 255 and largest < 0.5:
        yield f"{units}, so {format_level(largest)} is less than half a grey level."


def for_own_model(spec: Spec, data: Dataset) -> Spec:
    """Our networks take the data's shape and range as they are, whatever the spec says of the user's model."""
    problem = "counting" if spec.problem == "counting" and not data.truth else problem_of(data)
    return spec.model_copy(
        update={
            "model": ModelSettings(input_range=data.input_range, layout="channels_first"),
            "problem": problem,
        }
    )


def start_of(spec: Spec, architecture: Architecture, data: Dataset) -> tuple[Subject, Findings]:
    """A fresh network of this architecture, checked against the data."""
    if data.kind not in architecture.needs.data:
        raise Unsupported(
            f"The architecture '{architecture.method}' is not for {data.kind} data. "
            "Omit train.architecture to start from your own model."
        )
    if (problem := "similarity" if data.gallery else problem_of(data)) not in architecture.needs.problems:
        fitting = [
            name for name, other in Architecture.registered().items() if problem in other.needs.problems
        ]
        instead = f"Use instead: {', '.join(fitting)}." if fitting else "No architecture is."
        raise Unsupported(f"The architecture '{architecture.method}' is not for {problem}. {instead}")
    network, spec = fresh_network(architecture, data, spec.seed), for_own_model(spec, data)
    return subject_of(spec, open_model(spec.model, trust_code=False, given=network), data)
