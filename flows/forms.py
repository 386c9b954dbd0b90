"""The flows as the UI offers them: a spec file, or a model, data and a preset."""

from typing import Any

from prefect import Flow
from prefect.states import Completed, State

import proofmark
from proofmark.components.errors import InputError
from proofmark.components.plugins import trusting
from proofmark.conf import forms as form
from proofmark.conf.presets import Preset
from proofmark.flows.definition import flow
from proofmark.tasks.audit import announcing_errors
from proofmark.tasks.presets import with_preset


@flow
def evaluate(
    spec: form.SpecField = "",
    model: form.Model = "",
    data: form.Data = "",
    target: form.Target = "",
    preset: form.PresetField = "standard",
    out: form.Out = "",
    trust_code: form.TrustCode = False,
) -> State:
    """What breaks the model? Runs attacks, perturbations and studies."""
    return run(
        "evaluate", _content("evaluate", spec, model, data, target, preset, trust_code), out, trust_code
    )


@flow
def verify(
    spec: form.SpecField = "",
    model: form.Model = "",
    data: form.Data = "",
    target: form.Target = "",
    preset: form.PresetField = "standard",
    out: form.Out = "",
    trust_code: form.TrustCode = False,
) -> State:
    """What can be proven? Decides properties and certificates."""
    return run("verify", _content("verify", spec, model, data, target, preset, trust_code), out, trust_code)


@flow
def improve(
    spec: form.SpecField = "",
    model: form.Model = "",
    data: form.Data = "",
    training_data: form.TrainingData = "",
    target: form.Target = "",
    preset: form.PresetField = "standard",
    out: form.Out = "",
    trust_code: form.TrustCode = False,
) -> State:
    """Can we make it stronger? Trains the model, and compares it with the model before."""
    content = _content("improve", spec, model, data, target, preset, trust_code, training_data)
    return run("improve", content, out, trust_code)


@flow
def audit(
    spec: form.SpecField = "",
    model: form.Model = "",
    data: form.Data = "",
    target: form.Target = "",
    preset: form.PresetField = "standard",
    rebaseline: form.Rebaseline = False,
    out: form.Out = "",
    trust_code: form.TrustCode = False,
) -> State:
    """Does it still hold? Evaluates, verifies, judges every requirement, and compares with the baseline."""
    with announcing_errors():
        content = _content("audit", spec, model, data, target, preset, trust_code)
    return run("audit", content, out, trust_code, rebaseline=rebaseline)


def run(name: str, content: str | form.Content, out: str | None, trust_code: bool, **options: Any) -> State:
    """The named flow's steps, within this run."""
    named: Flow = getattr(proofmark, name)
    result = named.fn(content, form.absolute(out, "out") if out else None, trust_code, **options)
    if isinstance(result, State):
        return result
    return Completed(message=" ".join([result.headline, *(result.audit.summary if result.audit else ())]))


def _content(
    name: str,
    spec: str | form.Content | None,
    model: str | None,
    data: str | None,
    target: str,
    preset: Preset,
    trust_code: bool,
    training_data: str = "",
) -> str | form.Content:
    if not (spec or (model and data)):
        raise InputError("Give either a spec file, or both a model and data.")
    if spec and not (model or data or target or training_data):
        return form.absolute(spec, "spec") if isinstance(spec, str) else spec
    with trusting(trust_code):
        content = form.inputs(spec, model, data, target)
        content = content if spec else with_preset(content, name, preset, trust_code)
    trains = name == "improve" and content.get("train")
    return form.with_training_data(content, training_data) if trains else content
