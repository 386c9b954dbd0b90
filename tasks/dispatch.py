"""Where each job runs: here, on Dask or on the `gpu` pool. Whichever it is, its result is kept."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from time import sleep
from typing import Any

import torch
from prefect import get_run_logger

from proofmark.components.condition import Condition
from proofmark.components.progress import portion, progress
from proofmark.components.shards.joining import join
from proofmark.conf.jobs.job import Desk, FolderJob, Job
from proofmark.conf.jobs.order import Plan, Ticket
from proofmark.conf.jobs.shelf import Shelf
from proofmark.conf.jobs.sweeps import Shard
from proofmark.tasks.display import Curves, has_server
from proofmark.tasks.on_dask import Submission
from proofmark.tasks.on_pool import Child, NotStarted, no_gpu, pool_obstacle
from proofmark.tasks.run import Run

_NO_FILES = "A model or data from Python, or a file that was being changed, cannot go to another process."


@contextmanager
def dispatched(run: Run, jobs: Sequence[Job], **inputs: Any) -> Iterator[Batch]:
    """Send off the jobs that belong elsewhere. The others are done when their result is asked for.

    Shards must be dispatched outside any task, whose arguments Prefect would send to Dask with each of them.
    """
    with ExitStack() as ending:
        yield Batch(run, jobs, inputs, ending)


def run_job(run: Run, job: FolderJob, **inputs: Any) -> Path:
    """A new folder with the job's files, which lasts as long as the run."""
    with dispatched(run, [job], **inputs) as batch:
        files = batch.result(job)
    folder = Path(mkdtemp(dir=run.scratch))
    for name, content in files.items():
        (folder / Path(name).name).write_bytes(content)
    return folder


def expects_gpu(run: Run) -> bool:
    """Whether shards that suit a GPU are likely to meet one."""
    return run.device != "cpu" and (torch.cuda.is_available() or (_prefers_pool(run) and not pool_obstacle()))


def _prefers_pool(run: Run) -> bool:
    """A spec that asks for Dask gets it for all its shards, unless it also insists on a GPU."""
    return run.device == "cuda" or (run.device == "auto" and not run.spec.scale.on_dask)


class Batch:
    def __init__(self, run: Run, jobs: Sequence[Job], inputs: dict[str, Any], ending: ExitStack) -> None:
        self._run, self._shelf, self._ending = run, Shelf(run.workspace), ending
        self.desk = Desk(run.spec, inputs, Curves(run.tracker.log_metrics))
        self._away: dict[str, Child | Submission] = {}
        plan = Plan.of(run.origins, run.spec, run.device, inputs, jobs) if jobs else None
        self._keys = {id(job): one.key for job, one in zip(jobs, plan.tickets, strict=True)} if plan else {}
        if plan:
            self._send(plan, jobs)
        elif jobs:
            self._keep_here(jobs)

    def result(self, job: Job) -> Any:
        if (key := self._keys.get(id(job))) is None:
            self._run.places["here"] += 1
            return job.run(self.desk, Path(mkdtemp(dir=self._run.scratch)))
        while key in self._away:
            self._collect()
            sleep(0.05 * (key in self._away))
        self._run.places["here"] += not self._shelf.path(key).exists()
        return self._shelf.result(key, job, self.desk)

    def conditions(self, shards: Sequence[Shard]) -> list[Condition]:
        """Those of one method's shards, joined."""

        def each() -> Iterator[list[Condition]]:
            for shard in shards:
                with portion(advance, shard.weight):
                    result = self.result(shard)
                yield result

        with progress(shards[0].title, shards[-1].stop) as advance:
            return join(each())

    def _send(self, plan: Plan, jobs: Sequence[Job]) -> None:
        run = self._run
        distinct = {ticket.key: (ticket, job) for ticket, job in zip(plan.tickets, jobs, strict=True)}
        left = [pair for key, pair in distinct.items() if not self._shelf.has(key)]
        if kept := len(distinct) - len(left):
            run.places["kept"] += kept
            get_run_logger().info("%d of %d jobs were finished already.", kept, len(distinct))
        if heavy := [(ticket, job) for ticket, job in left if self._is_for_pool(job)]:
            if obstacle := pool_obstacle():
                self._without_pool(obstacle)
            else:
                name = f"{run.result.flow} {run.spec.name[:80]} on gpu"
                self._track(Child(run, plan, [ticket for ticket, _ in heavy], name), heavy)
        shards = [
            (one, job) for one, job in left if one.key not in self._away and not isinstance(job, FolderJob)
        ]
        if shards and run.spec.scale.on_dask:
            self._track(Submission(run, plan, shards), shards)

    def _is_for_pool(self, job: Job) -> bool:
        wanted = self._run.device != "cpu" if isinstance(job, FolderJob) else _prefers_pool(self._run)
        return wanted and has_server() and job.suits_gpu(self.desk)

    def _track(self, remote: Child | Submission, jobs: list[tuple[Ticket, Job]]) -> None:
        self._ending.enter_context(closing(remote))
        self._away |= {ticket.key: remote for ticket, _ in jobs}

    def _keep_here(self, jobs: Sequence[Job]) -> None:
        if any(map(self._is_for_pool, jobs)):
            self._without_pool(pool_obstacle() or _NO_FILES)
        if self._run.spec.scale.on_dask:
            self._run.warn(f"{_NO_FILES} So Dask was not used.")

    def _without_pool(self, reason: str) -> None:
        if torch.cuda.is_available():
            return
        if self._run.device == "cuda":
            raise no_gpu(reason)
        self._run.warn(f"{reason} The work for a GPU ran on the CPU.")

    def _collect(self) -> None:
        for remote in dict.fromkeys(self._away.values()):
            try:
                for key, content in remote.arrivals():
                    self._shelf.put(key, content)
                    del self._away[key]
                    self._run.places["gpu pool" if isinstance(remote, Child) else "Dask"] += 1
            except NotStarted as reason:
                remote.close()
                self._without_pool(str(reason))
                self._away = {key: other for key, other in self._away.items() if other is not remote}
