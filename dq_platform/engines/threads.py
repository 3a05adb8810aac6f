"""Work on blocks, a few at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import polars as pl

from dq_platform.engines.deadline import stop_if_late
from dq_platform.model.error_texts import with_keeper

T = TypeVar("T")

# Each holds a block, so the cap bounds memory. Polars has threads of its own for the other cores.
THREADS = max(2, min(4, os.cpu_count() or 1))
FEW_ROWS = 20_000
"""Below this, handing work to other threads takes longer than the work."""


def collected(query: pl.LazyFrame, rows: float) -> pl.DataFrame:
    """Runs a query over about this many rows. Polars' streaming engine wakes its threads for each step."""
    return query.collect(engine="in-memory" if rows < FEW_ROWS else "auto")


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Applies a function to the items on a few threads, and yields the results in order.

    Unlike `Executor.map`, it runs only a little ahead of its reader.
    """
    if isinstance(items, Sized) and len(items) < 2:  # a thread would cost more than a small file's work
        stop_if_late()
        yield from map(function, items)
        return
    with ThreadPoolExecutor(THREADS) as pool:
        running: deque[Future[T]] = deque()
        for item in items:
            stop_if_late()
            running.append(pool.submit(with_keeper(function), item))
            if len(running) > THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def threaded(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """All the results of `in_threads`."""
    return list(in_threads(function, items))
