"""The "custom" deployments: the same flows, with every method of the registry to choose from."""

from prefect.states import State

from proofmark.conf import forms as form
from proofmark.flows.definition import flow
from proofmark.flows.forms import run
from proofmark.tasks.answers import Answers
from proofmark.tasks.audit import announcing_errors


@flow
def evaluate(
    model: form.Model = "",
    data: form.Data = "",
    target: form.Target = "",
    attacks: form.Attacks = (),
    norm: form.Norm = "linf",
    budgets: form.Budgets = "",
    perturbations: form.Perturbations = (),
    metrics: form.Metrics = (),
    samples: form.Samples = 0,
    settings: form.Settings = (),
    spec: form.BaseSpec = "",
    out: form.Out = "",
    trust_code: form.TrustCode = False,
) -> State:
    """What breaks the model? Choose the attacks, perturbations and metrics."""
    return run("evaluate", Answers(**locals()).content(), out, trust_code)


@flow
def verify(
    model: form.Model = "",
    data: form.Data = "",
    target: form.Target = "",
    verifier: form.VerifierField = "auto",
    norm: form.Norm = "linf",
    budgets: form.Budgets = "",
    properties: form.Properties = (),
    samples: form.Samples = 0,
    settings: form.Settings = (),
    spec: form.BaseSpec = "",
    out: form.Out = "",
    trust_code: form.TrustCode = False,
) -> State:
    """What can be proven? Choose the verifier, the budgets and the properties."""
    return run("verify", Answers(**locals()).content(), out, trust_code)


@flow
def improve(
    model: form.Model = "",
    data: form.Data = "",
    training_data: form.TrainingData = "",
    target: form.Target = "",
    architecture: form.ArchitectureField = form.NONE,
    trainers: form.Trainers = (),
    norm: form.Norm = "linf",
    budgets: form.Budgets = "",
    attacks: form.Attacks = (),
    perturbations: form.Perturbations = (),
    metrics: form.Metrics = (),
    verifier: form.VerifierField = form.NONE,
    exports: form.Exports = form.EVERY_EXPORT,
    samples: form.Samples = 0,
    settings: form.Settings = (),
    spec: form.BaseSpec = "",
    out: form.Out = "",
    trust_code: form.TrustCode = False,
) -> State:
    """Can we make it stronger? Choose the architecture, the trainers, the tests and the exports."""
    return run("improve", Answers(**locals()).content(), out, trust_code)


@flow
def audit(
    model: form.Model = "",
    data: form.Data = "",
    target: form.Target = "",
    attacks: form.Attacks = (),
    verifier: form.VerifierField = form.NONE,
    norm: form.Norm = "linf",
    budgets: form.Budgets = "",
    perturbations: form.Perturbations = (),
    metrics: form.Metrics = (),
    properties: form.Properties = (),
    samples: form.Samples = 0,
    settings: form.Settings = (),
    spec: form.BaseSpec = "",
    rebaseline: form.Rebaseline = False,
    out: form.Out = "",
    trust_code: form.TrustCode = False,
) -> State:
    """Does it still hold? Choose what is measured and compared with the baseline."""
    with announcing_errors():
        content = Answers(**locals()).content()
    return run("audit", content, out, trust_code, rebaseline=rebaseline)
