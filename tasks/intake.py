"""The steps that every flow begins with."""

from collections.abc import Sequence

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import Unsupported
from proofmark.components.models.load import Source, open_model
from proofmark.components.plugins import file_of
from proofmark.components.registry import Method
from proofmark.components.selection import Selector
from proofmark.components.subject import Subject
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.suite import with_default_suite
from proofmark.tasks.model_registry import fetch_registered
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


@step("model intake")
def load_model(run: Run, trust_code: bool, given: object = None) -> Source:
    source = open_model(fetch_registered(run.spec.model, run.scratch), trust_code=trust_code, given=given)
    run.record_inputs("model", source.files)
    return source


@step("data preparation")
def prepare_data(
    run: Run,
    settings: DataSettings,
    source: Source | None,
    given: object = None,
    like: Dataset | None = None,
    role: str = "data",
) -> Dataset:
    data = data_of(run.spec, settings, source, given, like)
    run.record_inputs(role, data.files)
    if run.spec.constraints.mask is not None:
        run.spec.constraints.domain(data)
        run.record_inputs("mask", [run.spec.constraints.mask])
    return data


@step("format check")
def check_format(run: Run, source: Source, data: Dataset) -> Subject:
    subject, run.result.findings = subject_of(run.spec, source, data)
    return run.spec.recording(subject)


@step("suite selection")
def choose_suite(run: Run, subject: Subject) -> None:
    run.spec = with_default_suite(run.spec, subject)


@step("method selection")
def select_methods(run: Run, subject: Subject, methods: Sequence[Method]) -> None:
    """A method that the spec lists is never skipped: if it cannot run, the run stops."""
    run.spec.require_fit(subject)
    run.record_inputs("plugin", [file_of(place) for place in run.spec.code])
    selector = Selector(subject, run.spec.constraints)
    for method in methods:
        if refusal := selector.refusal(method):
            raise Unsupported(refusal)
        if (choice := selector.consider(method)) not in run.result.selection:
            run.result.selection.append(choice)
