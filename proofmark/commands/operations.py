"""Servers, workers, audits and schedules."""

import shutil
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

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
