"""Commands that read run folders."""

from pathlib import Path
from typing import Annotated

import typer

from proofmark.commands.common import UNMET, Out, TrustCode
from proofmark.components.errors import InputError

app = typer.Typer()

Folder = Annotated[Path, typer.Argument(help="A run folder.")]
Folders = Annotated[list[Path], typer.Argument(help="Run folders.")]


@app.command()
def replay(
    folder: Folder,
    prove: Annotated[bool, typer.Option("--prove", help="Also repeat the proofs.")] = False,
    inputs: Annotated[
        Path | None, typer.Option(help="The folder that the model and data have moved to.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0.001, help="Seconds for each proof. Default: as recorded.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Check a run folder's hashes and counterexamples again, and name what is stale."""
    if inputs is not None and not inputs.is_dir():
        raise InputError(f"--inputs takes a folder, and {inputs} is none.")

    from proofmark.commands.showing import show_replay
    from proofmark.flows.replay import replay as replay_folder

    found = replay_folder(folder, prove, trust_code, inputs, timeout)
    show_replay(found)
    raise typer.Exit(0 if found.passed else UNMET)


@app.command()
def compare(
    folders: Folders,
    out: Out = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="Rank by this method alone, such as worst or fog. May be repeated."),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Rank the models of two or more runs under the same conditions."""
    from proofmark.commands.showing import show_ranking
    from proofmark.components.comparison.page import PAGE
    from proofmark.conf.home import default_folder
    from proofmark.flows.compare import compare as compare_folders

    out = out or default_folder("compare")
    show_ranking(compare_folders(folders, out, only or (), trust_code), out / PAGE)


@app.command()
def vnnlib(folder: Folder, out: Annotated[Path, typer.Option(help="A new folder for the files.")]) -> None:
    """Write every L∞ property of a dossier's certificates as VNN-LIB, for another verifier."""
    from proofmark.flows.replay import write_vnnlib
    from proofmark.terminal import say

    say(f"{write_vnnlib(folder, out):,} instances: {out / 'instances.csv'}")


@app.command()
def debiai(
    folders: Folders,
    url: Annotated[str, typer.Option(help="The DebiAI server, such as http://127.0.0.1:3000.")],
    project: Annotated[str | None, typer.Option(help="A new project's name. Default: the run's.")] = None,
) -> None:
    """Send the per-sample tables of runs on the same data to a DebiAI server."""
    from proofmark.components.debiai.export import export
    from proofmark.components.reporting.stored import StoredRun
    from proofmark.conf.spec_file import load_spec
    from proofmark.terminal import say

    settings, runs = load_spec({"debiai": {"url": url}}).debiai, list(map(StoredRun.open, folders))
    assert settings is not None
    name = project or f"{runs[0].result.name[:80]}-{runs[0].result.mlflow_run_id[:8]}"
    say(f"DebiAI project: {export(runs, settings.url, name)}")


@app.command(hidden=True)
def formats(out: Annotated[Path, typer.Argument(help="The folder for the schemas.")]) -> None:
    """Write the JSON Schemas of the stored formats."""
    from proofmark.components.reporting.schemas import write_schemas

    write_schemas(out)
