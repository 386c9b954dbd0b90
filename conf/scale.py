"""The spec's `scale` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from proofmark.components.settings import Number, Settings


class ScaleSettings(Settings):
    """Where the work runs."""

    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Share sweeps and verification among this many Dask workers, started on this machine for the run."""
    address: Annotated[str, Field(min_length=1)] | None = None
    """Use this Dask scheduler instead, such as `tcp://10.0.0.5:8786`."""
    wait: Annotated[Number, Field(gt=0)] = 3600.0
    """The most seconds that work may queue for a busy `gpu` pool, or wait there for MLflow."""
    silence: Annotated[Number, Field(ge=5)] = 60.0
    """After this many seconds without a sign of life, a worker or a parent run counts as dead."""

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.workers and self.address:
            raise ValueError("give workers (a new local cluster) or address (an existing one), not both")
        return self

    @property
    def on_dask(self) -> bool:
        return bool(self.workers or self.address)
