"""Sending jobs to Dask workers."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from prefect.states import State

from proofmark.components.errors import InputError, Outage
from proofmark.components.plugins import is_trusted
from proofmark.conf.intake import device_of
from proofmark.conf.jobs.job import Job
from proofmark.conf.jobs.order import Plan, Ticket
from proofmark.conf.scale import ScaleSettings
from proofmark.tasks.dask_worker import clear_desk, do_shard, shard
from proofmark.tasks.display import has_server
from proofmark.tasks.exchange import store_inputs

if TYPE_CHECKING:
    from proofmark.tasks.run import Run

_CONFIG: dict[str, Any] = {
    # Dask's own would leak into this process, and make the allocator several times slower.
    "distributed.nanny.pre-spawn-environ": {},
    # A scheduler reads nothing while it imports torch, for its first task.
    "distributed.comm.timeouts.tcp": "300s",
}


class Cluster:
    """One run's Dask cluster, started or joined when it is first needed."""

    def __init__(self, scale: ScaleSettings) -> None:
        self._scale, self._ending = scale, ExitStack()
        self._runner: Any = None

    @property
    def runner(self) -> Any:
        if self._runner is None:
            try:
                import dask
                from prefect_dask import DaskTaskRunner
            except ImportError as error:
                raise InputError("The spec's scale needs Dask: pip install 'proofmark[dask]'.") from error
            self._ending.enter_context(dask.config.set(_CONFIG))
            self._runner = (self._join if self._scale.address else self._start)(DaskTaskRunner)
        return self._runner

    def close(self) -> None:
        self._ending.close()

    def _join(self, make: Any) -> Any:
        import dask

        if not (is_trusted() or self._scale.address == dask.config.get("scheduler-address", None)):
            raise InputError(
                f"The Dask scheduler at {self._scale.address} could run code on this machine. If you trust it, "
                "set DASK_SCHEDULER_ADDRESS to that address, or pass --trust-code."
            )
        runner = self._ending.enter_context(make(address=self._scale.address, client_kwargs={"timeout": 15}))
        try:
            runner.client.scheduler_info()
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at scale.address, {self._scale.address}.") from error
        return runner

    def _start(self, make: Any) -> Any:
        options = {
            "n_workers": self._scale.workers,
            "threads_per_worker": 1,
            "memory_limit": 0,
            "host": "127.0.0.1",
            # A Dask cluster runs whatever reaches it, so each run makes its own certificates.
            "security": True,
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
            "silence_logs": "CRITICAL",
            "local_directory": self._ending.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)),
        }
        return self._ending.enter_context(make(cluster_kwargs=options))


class Submission:
    """Submitted at once. Closing it withdraws what has not been done."""

    def __init__(self, run: Run, plan: Plan, jobs: list[tuple[Ticket, Job]]) -> None:
        self._scale, self._runner, self._staffed = run.spec.scale, run.cluster.runner, monotonic()
        self._looked = self._staffed
        if self._scale.address:
            store_inputs(run.tracker.client, plan.sent)
        shared = {
            "order": plan.order(device_of(run.spec), run.tracker.run_id).model_dump_json(),
            "trust_code": is_trusted(),
            "store": run.tracker.client.tracking_uri if self._scale.address else None,
            "siblings": self._scale.workers,
        }
        self._futures = {
            ticket.key: self._submit(shared | {"ticket": ticket.model_dump_json(), "label": job.label})
            for ticket, job in jobs
        }

    def _submit(self, parameters: dict[str, Any]) -> Any:
        if has_server():
            return self._runner.submit(shard, parameters).wrapped_future
        # A temporary Prefect server is this process's alone, so a worker has no task run to report.
        return self._runner.client.submit(do_shard, pure=False, **parameters)

    def arrivals(self) -> Iterator[tuple[str, bytes]]:
        """The results that are new, all before any failure is raised."""
        done = [key for key, future in self._futures.items() if future.done()]
        failure = None
        for key in done:
            try:
                content = _result_of(self._futures.pop(key))
            except Exception as error:
                failure = failure or error
            else:
                yield key, content
        if failure:
            raise failure
        self._check_workers()

    def close(self) -> None:
        client = self._runner.client
        if self._scale.address and client.status == "running":
            with suppress(Exception):  # The cluster may be gone.
                client.cancel(list(self._futures.values()))
                client.run(clear_desk, on_error="ignore", callback_timeout=10)

    def _check_workers(self) -> None:
        if monotonic() - self._looked < 1:
            return
        self._looked, client = monotonic(), self._runner.client
        with suppress(Exception):  # A scheduler that does not answer has no workers.
            if client.status == "running" and client.nthreads(callback_timeout=10):
                self._staffed = monotonic()
        if monotonic() - self._staffed > self._scale.silence:
            raise Outage(
                f"The Dask cluster has had no worker for {self._scale.silence:g} s. Start one, and run this again."
            )


def _result_of(future: Any) -> bytes:
    from distributed import KilledWorker

    try:
        result = future.result()
    except KilledWorker as error:
        raise Outage(
            "Dask workers died again and again on one shard. Check their memory, and run this again."
        ) from error
    except CancelledError as error:
        raise Outage("The Dask scheduler was lost. Start it, and run this again.") from error
    return cast(bytes, result.result() if isinstance(result, State) else result)
