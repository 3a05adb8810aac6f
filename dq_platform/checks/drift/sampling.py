"""Which rows a profile looks at. Only row numbers decide, so batching cannot."""

from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dq_platform.model.columns import ROW

SAMPLE_ROWS = 2048


def sample_of(rows: pl.DataFrame, rows_read: int) -> pl.DataFrame:
    """The batch's part of the file's sample, in row order."""
    if rows_read > SAMPLE_ROWS and rows.height:
        numbers, chosen = rows[ROW.value], _chosen_rows(rows_read)
        if numbers.is_sorted():
            ordered = numbers.to_numpy()
            places = np.searchsorted(ordered, chosen.astype(ordered.dtype)).clip(max=rows.height - 1)
            return rows[pl.Series(places[ordered[places] == chosen])]
        rows = rows.filter(numbers.is_in(chosen.tolist()))
    return rows if rows[ROW.value].is_sorted() else rows.sort(ROW.value)


@lru_cache(maxsize=8)
def _chosen_rows(rows_read: int) -> NDArray[np.uint64]:
    """One row from each stretch of the file, at a scrambled place: a fixed step would alias with periodic data."""
    edges = np.arange(SAMPLE_ROWS + 1, dtype=np.uint64) * np.uint64(rows_read) // np.uint64(SAMPLE_ROWS)
    return edges[:-1] + scrambled(edges[1:]) % np.diff(edges) + np.uint64(1)


def scrambled(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hashes each key with SplitMix64. Stored profiles depend on it, so it is spelt out and not left to a library."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
