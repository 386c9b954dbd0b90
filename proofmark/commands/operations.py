"""Servers, workers, audits and schedules."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from proofmark.commands.common import (
    Data,
    Model,
    Out,
    SpecFile,
    TrustCode,
    checked_spec,
    conclude,
    spec_source,
    start_flow,
)
from proofmark.components.errors import InputError

app = typer.Typer()


class Pool(StrEnum):
    cpu = "cpu"
    gpu = "gpu"


GpuLimit = Annotated[
    int | None, typer.Option(min=1, help="How many runs the gpu pool takes at once. A new pool takes 1.")
]


@app.command()
def up(
    host: Annotated[
        str | None,
        typer.Option(help="Serve other machines on this address. Both servers then demand a login."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Prefect's port.")] = 4200,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535, help="MLflow's port.")] = 5000,
    cpu_worker: Annotated[bool, typer.Option(help="Start a worker for the cpu pool.")] = True,
    gpu_worker: Annotated[
        bool | None,
        typer.Option(
            help="Start a worker for the gpu pool. With --host, the default is to do so only beside a GPU."
        ),
    ] = None,
    gpu_limit: GpuLimit = None,
) -> None:
    """Start Prefect, MLflow and the workers, and deploy the flows. Ctrl-C stops everything."""
    from proofmark.deployments import stack

    if gpu_worker is None:  # Without a GPU it would take runs away from the machines that join.
        gpu_worker = not host or shutil.which("nvidia-smi") is not None
    pools = tuple(pool for pool, wanted in (("cpu", cpu_worker), ("gpu", gpu_worker)) if wanted)
    stack.up(stack.Options(host or None, port, mlflow_port, pools, gpu_limit), typer.echo)


@app.command()
def worker(
    pool: Annotated[Pool, typer.Argument(help="The work pool to serve.")],
    connection: Annotated[
        Path | None, typer.Option(help="On another machine: a copy of the server's stack/connection.json.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="How many runs at once. Default: 1 for gpu, one a core for cpu.")
    ] = None,
) -> None:
    """Join a work pool, from this machine or another. Ctrl-C leaves it."""
    from proofmark.deployments import stack

    stack.work(pool.value, connection, limit, typer.echo)


@app.command()
def deploy(gpu_limit: GpuLimit = None) -> None:
    """Create the work pools, the automation and the deployments on a Prefect server of your own."""
    from proofmark.deployments import stack

    typer.echo(f"Deployed to {stack.deploy(gpu_limit)}")


@app.command()
def audit(
    spec: SpecFile,
    out: Out = None,
    trust_code: TrustCode = False,
    model: Model = None,
    data: Data = None,
    junit: Annotated[Path | None, typer.Option(help="Also write the run folder's junit.xml here.")] = None,
    rebaseline: Annotated[
        bool, typer.Option("--rebaseline", help="Make this audit the baseline, if it meets the requirements.")
    ] = False,
) -> None:
    """Evaluate and verify, judge every requirement, and compare with the pinned baseline."""
    from proofmark.components.reporting.junit import write_junit

    with _unfinished_in(junit, spec, out):
        source = spec_source(spec, trust_code, model, data)
        result = start_flow("audit", source, out, trust_code, rebaseline=rebaseline)
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        write_junit(result, junit)
    conclude(result)


@contextmanager
def _unfinished_in(junit: Path | None, spec: Path, out: Path | None) -> Iterator[None]:
    """So that CI never reads an earlier audit's file as this one's, even if this one is killed."""
    from proofmark.components.reporting.junit import write_unfinished

    if junit and junit.suffix.lower() != ".xml":
        raise InputError(f"--junit names the file to write, which must end in .xml: {junit}")
    if junit is None or (out and junit.resolve().is_relative_to(out.resolve())):
        yield  # The run folder must stay empty until the run is whole.
        return
    try:
        junit.parent.mkdir(parents=True, exist_ok=True)
        write_unfinished(spec.stem, "It was interrupted.", junit)
    except OSError as error:
        raise InputError(f"Cannot write {junit}: {error.strerror}.") from error
    try:
        yield
    except Exception as error:
        write_unfinished(spec.stem, str(error), junit)
        raise


@app.command()
def baseline(
    spec: SpecFile,
    run: Annotated[str | None, typer.Option(help="Pin the audit with this MLflow run id.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Show the MLflow run that a spec's audits are compared with, or pin another."""
    loaded = checked_spec(spec, trust_code)

    from proofmark.tasks.baselines import AuditHistory
    from proofmark.tasks.tracking import needing_mlflow

    if loaded.audit.baseline:
        raise InputError(
            f"The spec names its baseline, {loaded.audit.baseline}. To move it, change audit.baseline."
        )
    with needing_mlflow():
        history = AuditHistory(loaded.name)
        if run:
            history.pin(run)
        typer.echo(history.baseline() or "There is no baseline yet: no audit has passed.")


@app.command()
def schedule(
    spec: Annotated[
        Path | None, typer.Argument(help="The spec to audit. It is read afresh at each run.")
    ] = None,
    cron: Annotated[str | None, typer.Option(help='When, such as "0 3 * * 1" for Mondays at 03:00.')] = None,
    timezone: Annotated[str, typer.Option(help="Of --cron, such as Europe/Paris.")] = "UTC",
    trust_code: TrustCode = False,
    list_all: Annotated[bool, typer.Option("--list", help="Show the schedules.")] = False,
    remove: Annotated[
        str | None, typer.Option(help="Remove the schedules of this name or spec file.")
    ] = None,
) -> None:
    """Schedule audits of a spec, list the schedules, or remove some."""
    if (spec is None) != (cron is None) or sum(map(bool, (spec, list_all, remove))) > 1:
        raise InputError('Give one of: SPEC --cron "0 3 * * 1", --list, or --remove NAME.')
    name = checked_spec(spec, trust_code).name if spec else None

    from proofmark.deployments import schedules
    from proofmark.terminal import say

    if remove:
        say(f"Removed the schedules of {schedules.remove(remove)}.")
        return
    if spec and name and cron:
        schedules.add(name, spec.expanduser().absolute(), cron, timezone, trust_code)
    for line in [str(one) for one in schedules.listed()] or ["No audit is scheduled."]:
        say(line)
