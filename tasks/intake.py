"""The steps that every flow begins with."""

from collections.abc import Sequence
from time import time_ns

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.settings import DataSettings
from proofmark.components.intake.findings import Findings
from proofmark.components.models.load import Source, open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.plugins import file_of
from proofmark.components.registry import Method
from proofmark.components.selection import Choice
from proofmark.components.subject import Subject
from proofmark.conf.admission import admit
from proofmark.conf.fitting import recording
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec import Spec
from proofmark.conf.suite import with_default_suite
from proofmark.tasks.model_registry import fetch_registered
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


@step("model intake")
def load_model(run: Run, trust_code: bool, given: object = None) -> Source:
    source = open_file(run, fetch_registered(run.spec.model, run.scratch), trust_code, given)
    run.record_inputs("model", source.files)
    return source


def open_file(run: Run, settings: ModelSettings, trust_code: bool = False, given: object = None) -> Source:
    """Open a model, and remember how, so that jobs on it can be kept and sent elsewhere."""
    began = time_ns()
    source = open_model(settings, trust_code=trust_code, given=given)
    run.origins.add_model(source, settings, began)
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
    began = time_ns()
    data = data_of(run.spec, settings, source, given, like)
    if given is None:
        run.origins.add_data(data, run.spec, settings, began, source=source, like=like)
    run.record_inputs(role, data.files, data.unread)
    if run.spec.constraints.mask is not None:
        run.spec.constraints.domain(data)
        run.record_inputs("mask", [run.spec.constraints.mask])
    return data


@step("format check")
def check_format(run: Run, source: Source, data: Dataset) -> Subject:
    subject, run.result.findings = checked(run, run.spec, source, data)
    return subject


def checked(run: Run, spec: Spec, source: Source, data: Dataset) -> tuple[Subject, Findings]:
    """The format check, remembered as `open_file` remembers a model."""
    subject, findings = subject_of(spec, source, data)
    subject = recording(spec, subject)
    run.origins.add_subject(subject, spec, source, data)
    return subject, findings


@step("suite selection")
def choose_suite(run: Run, source: Source, given: object) -> None:
    """From a look at all the data, of which only the suite's sample will be hashed."""
    subject, _ = subject_of(run.spec, source, data_of(run.spec, run.spec.data, source, given))
    run.spec = with_default_suite(run.spec, subject)


@step("method selection")
def select_methods(run: Run, subject: Subject, methods: Sequence[Method]) -> None:
    record_selection(run, admit(run.spec, subject, methods))


def record_selection(run: Run, choices: Sequence[Choice]) -> None:
    run.record_inputs("plugin", [file_of(place) for place in run.spec.code])
    for choice in choices:
        if choice not in run.result.selection:
            run.result.selection.append(choice)
