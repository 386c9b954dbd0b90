"""The options, exit codes and start of a flow that commands share."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import proofmark
from proofmark.components.errors import InputError

if TYPE_CHECKING:
    from proofmark.components.reporting.result import Result
    from proofmark.conf.spec import Spec
    from proofmark.conf.spec_file import SpecSource

UNMET, BAD_INPUT, OUR_FAILURE = 1, 2, 3

SpecFile = Annotated[Path, typer.Argument(help="The spec, a YAML file.")]
OptionalSpecFile = Annotated[
    Path | None, typer.Argument(help="The spec, a YAML file. Or give --model and --data.")
]
Out = Annotated[
    Path | None, typer.Option(help="A new folder for the results. Default: under PROOFMARK_HOME.")
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Allow plugins, and model formats that can run code.")
]
Model = Annotated[str | None, typer.Option(help="The model's file or name, in place of the spec's.")]
Data = Annotated[Path | None, typer.Option(help="The data's file or folder, in place of the spec's.")]
Target = Annotated[str | None, typer.Option(help="A table's label column.")]


def spec_source(
    spec: Path | None, trust_code: bool, model: str | None, data: Path | None, target: str | None = None
) -> SpecSource:
    """The spec, if there is one, with what the options replace in it."""
    if spec is not None and not (model or data or target):
        return spec
    if spec is not None:
        content = checked_spec(spec, trust_code).model_dump(mode="json", exclude_none=True)
    elif model and data:
        content = {"name": Path(model).stem, "model": {}, "data": {}}
    else:
        raise InputError("Give either a spec file, or both --model and --data.")
    for section, key, value in (("model", "path", model), ("data", "path", data), ("data", "target", target)):
        if value:
            content[section][key] = str(value)
    return content


def checked_spec(source: SpecSource, trust_code: bool) -> Spec:
    from proofmark.components.plugins import trusting
    from proofmark.conf.spec_file import load_spec

    with trusting(trust_code):
        return load_spec(source)


def run_flow(flow: str, spec: SpecSource, out: Path | None, trust_code: bool) -> None:
    conclude(start_flow(flow, spec, out, trust_code))


def start_flow(flow: str, spec: SpecSource, out: Path | None, trust_code: bool, **options: object) -> Result:
    """What can be refused is refused before anything heavy loads."""
    from proofmark.components.reporting.folder import refuse_occupied

    checked_spec(spec, trust_code).require_work_for(flow)
    if out is not None:
        refuse_occupied(out)
    with loading_flows():
        run = getattr(proofmark, flow)
    return run(spec, out, trust_code, **options)


@contextmanager
def loading_flows() -> Iterator[None]:
    """The libraries' objects last as long as the process, so the collector need not search them, now or later."""
    gc.disable()
    try:
        from proofmark.tasks.servers import start_temporary_server_early

        start_temporary_server_early()
        import_module("mlflow")
        yield
    finally:
        gc.freeze()
        gc.enable()


def conclude(result: Result) -> None:
    from proofmark.terminal import say, show_result

    for line in result.audit.summary if result.audit else ():
        say(line)
    show_result(result)
    raise typer.Exit(0 if result.passed else UNMET)
