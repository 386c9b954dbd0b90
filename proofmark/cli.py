"""The `proofmark` command. Heavy libraries load only once a command has a valid spec."""

from __future__ import annotations

import gc
import json
import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import Annotated

import typer

from proofmark.commands import evidence, operations
from proofmark.commands.common import (
    BAD_INPUT,
    OUR_FAILURE,
    Data,
    Model,
    OptionalSpecFile,
    Out,
    SpecFile,
    Target,
    TrustCode,
    checked_spec,
    loading_flows,
    run_flow,
    spec_source,
)
from proofmark.components.errors import InputError, Outage

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(operations.app)
app.add_typer(evidence.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("proofmark", version("proofmark"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Measure, prove and improve the robustness of machine-learning models."""


@app.command()
def evaluate(
    spec: OptionalSpecFile = None,
    out: Out = None,
    trust_code: TrustCode = False,
    model: Model = None,
    data: Data = None,
    target: Target = None,
) -> None:
    """Find what breaks a model: attacks, perturbations and studies."""
    run_flow("evaluate", spec_source(spec, trust_code, model, data, target), out, trust_code)


@app.command()
def verify(
    spec: SpecFile, out: Out = None, trust_code: TrustCode = False, model: Model = None, data: Data = None
) -> None:
    """Prove properties and certificates, or find counterexamples."""
    run_flow("verify", spec_source(spec, trust_code, model, data), out, trust_code)


@app.command()
def improve(
    spec: SpecFile, out: Out = None, trust_code: TrustCode = False, model: Model = None, data: Data = None
) -> None:
    """Train a stronger model, export it to ONNX and evaluate it."""
    run_flow("improve", spec_source(spec, trust_code, model, data), out, trust_code)


@app.command()
def check(
    spec: OptionalSpecFile = None,
    trust_code: TrustCode = False,
    model: Model = None,
    data: Data = None,
    target: Target = None,
) -> None:
    """Show what the model and the data are, and which methods can run on them."""
    loaded = checked_spec(spec_source(spec, trust_code, model, data, target), trust_code)

    from proofmark.flows.check import check as check_spec
    from proofmark.terminal import show_check

    found = check_spec(loaded, trust_code)
    show_check(found)
    if found.refusal:
        raise found.refusal


@app.command()
def demo(out: Out = None) -> None:
    """Train a plain and a hardened digit classifier, then attack and verify both."""
    from proofmark.conf.home import default_folder
    from proofmark.terminal import say, show_demo

    say("Training a plain and a hardened model on scikit-learn's digits, then attacking and verifying both.")
    with loading_flows():
        from proofmark.flows.demo import demo as run_demo
    show_demo(run_demo((out or default_folder("demo")).resolve()))


@app.command()
def vnncomp(
    instances: Annotated[Path, typer.Argument(help="A CSV list with the columns onnx, vnnlib and timeout.")],
    out: Annotated[Path, typer.Option(help="The CSV file for the verdicts.")],
    cap: Annotated[float | None, typer.Option(min=0, help="The most seconds for any one instance.")] = None,
) -> None:
    """Run a VNN-COMP list of instances in this process."""
    from proofmark.components.verification.competition import run_instances
    from proofmark.terminal import say

    counts = run_instances(instances, out, cap)
    say(", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())))
    say(f"Verdicts: {out}")


@app.command()
def schema() -> None:
    """Print the spec's JSON Schema, for editors."""
    from proofmark.conf.spec import Spec

    print(json.dumps(Spec.model_json_schema(), indent=1))


def main() -> None:
    # The terminal belongs to our progress bars and one message. Prefect's server still gets its logs.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    if not sys.warnoptions:  # Libraries warn of their own internals. Ours are in the result.
        warnings.simplefilter("ignore")
    try:
        app()
    except (InputError, Outage) as error:
        print("Error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else OUR_FAILURE)
    except Exception:
        traceback.print_exc()
        sys.exit(OUR_FAILURE)
    finally:
        gc.freeze()  # Spares the exit a search through every library's objects.
