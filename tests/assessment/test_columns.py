"""The rows of a condition are the same whether they are in memory or on disk."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from proofmark.components.data.columns import Columns


def batch(start, size):
    index = np.arange(start, start + size)
    return {"index": index, "error": np.float32(index / 7), "verdict": np.where(index % 3, "open", "proven")}


@pytest.mark.parametrize("sizes", [[1] * 200, [5, 60_000, 3, 20_000, 20_000, 1]])
def test_batches_and_shards_join_as_tables_do(sizes):
    batches = [batch(start, size) for start, size in zip(np.cumsum([0, *sizes]), sizes, strict=False)]
    batches[2]["reach"] = np.ones(sizes[2])
    whole, later = Columns(), Columns()
    for number, each in enumerate(batches):
        (later if number else whole).append(each)
    whole.extend(later)
    whole["twice"] = 2 * whole["index"]
    expected = pd.concat(map(pd.DataFrame, batches), ignore_index=True).eval("twice = 2 * index")
    pd.testing.assert_frame_equal(pd.DataFrame(dict(whole)), expected)


def test_memory_does_not_grow_with_the_rows():
    columns = Columns()
    tracemalloc.start()
    for start in range(0, 400_000, 4000):
        columns.append(batch(start, 4000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < columns["verdict"].nbytes / 2
