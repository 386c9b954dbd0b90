"""Works through the neurons of a layer in batches of bounded memory."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from torch import Tensor

from proofmark.components.verification.bounds.coefficients import (
    FEWEST_ROWS,
    MOST_ENTRIES,
    Rows,
    SparseRows,
    TooManyRows,
)
from proofmark.components.verification.cores import lanes, shared_out, side_by_side
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.graph.operators import Conv

Result = TypeVar("Result")

SPARSE_FROM = 2**16
"""Smaller batches are dense from the start."""
_SPARSE_ROWS = 4096


def in_batches(
    work: Callable[[Rows], Result],
    network: Network,
    at: int,
    index: Tensor,
    signs: Tensor,
    deadline: Deadline,
) -> Iterator[tuple[slice, Result]]:
    """Hand `work` rows that each pick one z of the layer, with a sign. Stops at the deadline."""
    size, count = network.layers[at].size, index.shape[-1]
    width = max(layer.size for layer in network.layers[: at + 1]) * signs.shape[:-1].numel()
    dense_rows = max(FEWEST_ROWS, MOST_ENTRIES // width)
    # scipy serves one region on the CPU, and carries no gradient.
    sparse = signs.ndim == 1 and signs.is_cpu and size * count > SPARSE_FROM and not network.trainable
    start, step = 0, shared_out(count, max(_SPARSE_ROWS, dense_rows) if sparse else dense_rows)

    def work_on(part: slice) -> Result:
        return work(_picking(index[..., part], signs[..., part], size, sparse))

    while start < count and not deadline.passed:
        parts = [slice(first, first + step) for first in range(start, count, step)[: lanes()]]
        try:
            yield from zip(parts, side_by_side(work_on, parts), strict=True)
            start = parts[-1].stop
        except TooManyRows:
            step = max(min(step, count) // 3, FEWEST_ROWS)


def _picking(index: Tensor, signs: Tensor, size: int, sparse: bool) -> Rows:
    if sparse:
        return SparseRows.picking(index, signs, size)
    return signs.new_zeros(*signs.shape, size).scatter(-1, index[..., None], signs[..., None])


def in_patches(network: Network, at: int, wanted: Tensor) -> Tensor:
    """The wanted neurons, with neighbours in the image next to each other. A batch of regions is padded with others."""
    if wanted.ndim > 1:
        return wanted.float().topk(int(wanted.sum(-1).max())).indices
    index = wanted.nonzero()[:, 0]
    for layer in reversed(network.layers[: at + 1]):
        for _, operator in layer.terms:
            if isinstance(operator, Conv) and len(wanted) % len(operator.weight) == 0:
                return index[(index % (len(wanted) // len(operator.weight))).argsort(stable=True)]
    return index
