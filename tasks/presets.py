"""A first look at the model and the data, for a form that leaves methods or budgets open."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from proofmark.components.errors import InputError
from proofmark.components.models.load import open_model
from proofmark.components.subject import Subject
from proofmark.components.training.architecture import Architecture
from proofmark.conf.forms import Content
from proofmark.conf.intake import data_of, start_of, subject_of
from proofmark.conf.presets import Preset, preset_sections, suite_of
from proofmark.conf.spec import Spec
from proofmark.conf.spec_file import load_spec
from proofmark.tasks.model_registry import fetch_registered
from proofmark.tasks.step import step

_INPUTS = ("seed", "problem", "tolerance", "plugins", "model", "data", "constraints")


@step("preset", "preset: {preset}")
def with_preset(content: Content, flow: str, preset: Preset, trust_code: bool) -> Content:
    with _opened(content, trust_code) as (spec, subject):
        return content | preset_sections(flow, preset, spec, subject)


@step("budget selection")
def suitable_budgets(
    content: Content, norm: str, architecture: str | None, trust_code: bool
) -> tuple[list[float], Content]:
    """The default suite's budgets, and the constraints that give them their units."""
    with _opened(content, trust_code, architecture) as (spec, subject):
        suite = suite_of(spec, subject)
    for attack in suite["attacks"]:
        if attack["norm"] == norm:
            return attack["eps"], suite["constraints"]
    raise InputError(f"budgets: there are no defaults for the norm {norm} on this data. Give some.")


@contextmanager
def _opened(
    content: Content, trust_code: bool, architecture: str | None = None
) -> Iterator[tuple[Spec, Subject]]:
    # The run itself may go to a GPU that this machine lacks.
    given = {key: content[key] for key in _INPUTS if key in content}
    spec = load_spec(given | {"device": "cpu"})
    if architecture and spec.model.path is None:
        fresh = Architecture.named(architecture).model_validate({})
        yield spec, start_of(spec, fresh, data_of(spec, spec.data, None))[0]
        return
    with TemporaryDirectory() as scratch:
        source = open_model(fetch_registered(spec.model, Path(scratch)), trust_code=trust_code)
        yield spec, subject_of(spec, source, data_of(spec, spec.data, source))[0]
