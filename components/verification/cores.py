"""How the cores are shared out."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

from proofmark.components.cores import cores
from proofmark.components.verification.graph.network import Network

Item = TypeVar("Item")
Result = TypeVar("Result")

_WIDE = 2**16
"""From this many neurons in a layer, one operation is worth sharing among torch's own threads."""
_MOST_LANES = 8
"""More threads than this only wait for the interpreter."""


@contextmanager
def cores_for(network: Network) -> Iterator[None]:
    """For all but wide networks, give each core whole batches instead of a part of every small operation.

    torch's threads wait for each other after each operation, which on a busy machine costs milliseconds.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1 if network.width < _WIDE and network.layers[0].bias.is_cpu else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def lanes() -> int:
    """How many batches to work on at once."""
    return max(1, min(cores() // torch.get_num_threads(), _MOST_LANES))


def shared_out(count: int, most: int) -> int:
    """A batch size of at most `most` that gives every lane some of `count` rows, unless they are very few."""
    return min(most, max(16, -(-count // lanes())))


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    if len(items) < 2 or lanes() == 1:
        return list(map(work, items))
    differentiable = torch.is_grad_enabled()

    def run(item: Item) -> Result:
        with torch.set_grad_enabled(differentiable):
            return work(item)

    futures = [_pool(lanes()).submit(run, item) for item in items]
    wait(futures)
    return [future.result() for future in futures]


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "verifier")
