"""What a Dask worker does with a shard. It opens the model and the data once for all shards of an order."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import torch

from proofmark.components.cores import cores
from proofmark.components.plugins import trusting
from proofmark.components.shards.packing import zipped
from proofmark.conf.jobs.job import Desk
from proofmark.conf.jobs.order import Order, Ticket
from proofmark.tasks.exchange import fetch_inputs
from proofmark.tasks.step import step
from proofmark.tasks.tracking import connect


@dataclass
class _Opened:
    desk: Desk
    root: Path
    scratch: TemporaryDirectory[str]


_opened: dict[tuple[str, bool], _Opened] = {}
_one_at_a_time = Lock()
"""Jobs set torch's seed and thread count, which all threads share."""


def do_shard(
    label: str, order: str, ticket: str, trust_code: bool, store: str | None, siblings: int | None
) -> bytes:
    """`store` is the run's MLflow if the inputs travel through it, and `siblings` the size of a local cluster."""
    with _one_at_a_time, trusting(trust_code):
        if siblings:
            _take_cores(siblings)
        if (order, trust_code) not in _opened:
            _opened.clear()
            _opened[order, trust_code] = _open(Order.model_validate_json(order), store)
        opened = _opened[order, trust_code]
        job = Ticket.model_validate_json(ticket).job(opened.root)
        return zipped(job.to_files(job.run(opened.desk, Path(opened.scratch.name, "checkpoints"))))


@step("shard", "{label}")
def shard(
    label: str, order: str, ticket: str, trust_code: bool, store: str | None, siblings: int | None
) -> bytes:
    return do_shard(label, order, ticket, trust_code, store, siblings)


def clear_desk() -> None:
    """Frees the model, and deletes the copies of the inputs once no job uses them."""
    if _one_at_a_time.acquire(blocking=False):
        _opened.clear()
        _one_at_a_time.release()


def _open(order: Order, store: str | None) -> _Opened:
    scratch = TemporaryDirectory()
    root = Path(scratch.name if store else "/")
    if store:
        fetch_inputs(connect(None if "MLFLOW_TRACKING_URI" in os.environ else store), order.files, root)
    return _Opened(order.desk(root, lambda values, step: None), root, scratch)


@cache
def _take_cores(siblings: int) -> None:
    """Each library would otherwise start a thread for every core, in every worker."""
    from distributed import get_worker

    share = max(1, cores() // siblings)
    if hasattr(os, "sched_setaffinity"):
        allowed = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, allowed[int(str(get_worker().name)) % len(allowed) :: siblings])
    torch.set_num_threads(min(share, torch.get_num_threads()))
